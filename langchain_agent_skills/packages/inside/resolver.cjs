// Loaded by every Node of a run. It finds the run's packages wherever the code lies, and notes a module that is missing.
const fs = require("node:fs");
const { appendFileSync, existsSync } = fs;
const { delimiter, dirname } = require("node:path");
const { pathToFileURL } = require("node:url");
const modules = require("node:module");

const folders = (process.env.SKILL_NODE_PATH || "").split(delimiter).filter((folder) => existsSync(folder));
const packageOf = (name) => /^(@[^/:]+\/)?\w[^/:]*(?=\/|$)/.exec(name)?.[0];

// `import`, unlike `require`, ignores NODE_PATH. This looks there for a package that is not found the usual way.
exports.resolve = (name, context, next) => {
  const lookElsewhere = (error) => {
    const isMissing = error.code === "ERR_MODULE_NOT_FOUND" && packageOf(name);
    const folder = isMissing && folders.find((each) => existsSync(`${each}/${packageOf(name)}`));
    if (!folder) throw error;
    return next(name, { ...context, parentURL: pathToFileURL(folder).href });
  };
  try {
    const found = next(name, context);
    return found.catch ? found.catch(lookElsewhere) : found;
  } catch (error) {
    return lookElsewhere(error);
  }
};

if (folders.length && modules.registerHooks) {
  modules.registerHooks({ resolve: exports.resolve });
} else if (folders.length && modules.register && !process.env.SKILL_RESOLVER_STARTING) { // before Node 22.15
  process.env.SKILL_RESOLVER_STARTING = "1"; // the hooks' own thread loads this file too
  modules.register(pathToFileURL(__filename));
  delete process.env.SKILL_RESOLVER_STARTING;
}

// Instructions often say `NODE_PATH=$(npm root -g) node x.js`, which would lose the shared packages.
const searched = (process.env.NODE_PATH || "").split(delimiter).filter(Boolean);
if (folders.some((folder) => !searched.includes(folder))) {
  process.env.NODE_PATH = [...new Set([...searched, ...folders])].join(delimiter);
  modules._initPaths?.();
}

// /tmp and the working folder are on one disk, but may be separate mounts. A program that compares their devices, as
// Parcel does, counts on a rename between them, which the kernel refuses. So such a file is moved by copying.
const { rename, renameSync } = fs;
const renameLater = fs.promises.rename;

function moveAfter(error, from, to) {
  if (error.code !== "EXDEV" || typeof to !== "string") throw error;
  const source = fs.lstatSync(from);
  if (!source.isFile() || source.dev !== fs.statSync(dirname(to)).dev) throw error;
  const draft = `${dirname(to)}/.${require("node:crypto").randomUUID()}`; // so that `to` appears whole
  try {
    fs.copyFileSync(from, draft);
    fs.utimesSync(draft, source.atime, source.mtime);
    renameSync(draft, to);
  } finally {
    fs.rmSync(draft, { force: true });
  }
  fs.unlinkSync(from);
}

fs.promises.rename = (from, to) => renameLater(from, to).catch((error) => moveAfter(error, from, to));
fs.renameSync = (from, to) => {
  try {
    renameSync(from, to);
  } catch (error) {
    moveAfter(error, from, to);
  }
};
fs.rename = (from, to, done) =>
  rename(from, to, (error) => {
    try {
      if (error) moveAfter(error, from, to);
    } catch (failure) {
      return done(failure);
    }
    done(null);
  });

process.on("uncaughtExceptionMonitor", (error) => {
  if (!["MODULE_NOT_FOUND", "ERR_MODULE_NOT_FOUND"].includes(error?.code)) return;
  const name = packageOf(/'([^']+)'/.exec(error.message)?.[1] ?? ""); // the error has no field for it
  try {
    if (name) appendFileSync(process.env.SKILL_MISSING, `lacked npm ${name}\n`);
  } catch {} // the script's own error matters more
});
