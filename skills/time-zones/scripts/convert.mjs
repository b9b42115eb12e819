// Prints one moment on the clocks of several time zones.

const DAY = 86_400_000;

function fail(message) {
  console.error(message);
  process.exit(1);
}

function checkZone(timeZone) {
  try {
    new Intl.DateTimeFormat("en", { timeZone });
    // Intl also takes abbreviations, and reads BST as Bangladesh.
    if (/^(UTC|GMT)$|\//i.test(timeZone)) return;
  } catch {}
  const city = `/${timeZone.split("/").at(-1).replaceAll(" ", "_").toLowerCase()}`;
  const match = Intl.supportedValuesOf("timeZone").find((zone) => zone.toLowerCase().endsWith(city));
  fail(`'${timeZone}' is not an IANA zone. Use a name such as ${match ?? "Europe/Berlin"}.`);
}

function offsetAt(moment, timeZone) {
  const text = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" }).format(moment);
  const [label = "+00:00", sign = "+", hours = 0, minutes = 0] = text.match(/([+-])(\d\d):(\d\d)/) ?? [];
  return { label, milliseconds: Number(`${sign}1`) * (hours * 60 + Number(minutes)) * 60_000 };
}

// The moments at which the zone's clocks show this time: none, one or two.
function momentsOf(time, zone) {
  const [, date, hour, minute] = time.match(/^(\d{4}-\d\d-\d\d)[T ](\d\d?):(\d\d)(?::00)?$/) ?? [];
  const clock = Date.parse(`${date}T${hour?.padStart(2, "0")}:${minute}Z`);
  if (!date || Number.isNaN(clock) || !new Date(clock).toISOString().startsWith(date)) {
    fail(`'${time}' is not a date and time. Write it as 2027-03-18T09:00, or as now.`);
  }
  const nearby = new Set([clock - DAY, clock + DAY].map((moment) => clock - offsetAt(moment, zone).milliseconds));
  return [...nearby].filter((moment) => moment + offsetAt(moment, zone).milliseconds === clock);
}

function describe(moment, timeZone) {
  const { label, milliseconds } = offsetAt(moment, timeZone);
  const clock = new Date(moment + milliseconds).toISOString().slice(0, 16).replace("T", " ");
  const weekday = new Intl.DateTimeFormat("en", { timeZone, weekday: "short" }).format(moment);
  return `${timeZone}: ${weekday} ${clock} (UTC${label})`;
}

const [time, ...zones] = process.argv.slice(2);
if (!zones.length) fail("Usage: convert.mjs TIME FROM_ZONE [TO_ZONE...]");
zones.forEach(checkZone);
const moments = time === "now" ? [Date.now()] : momentsOf(time, zones[0]);
if (!moments.length) fail(`${time} does not exist in ${zones[0]}: the clocks skip it.`);
if (moments.length > 1) console.log(`${time} happens twice in ${zones[0]}, because the clocks go back.`);
console.log(moments.map((moment) => zones.map((zone) => describe(moment, zone)).join("\n")).join("\n\n"));
