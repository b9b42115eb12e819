// Loaded by every Node of a run. It finds the run's packages wherever the code lies, and notes a module that is missing.
const { appendFileSync, existsSync } = require("node:fs");
const { delimiter } = require("node:path");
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

process.on("uncaughtExceptionMonitor", (error) => {
  if (!["MODULE_NOT_FOUND", "ERR_MODULE_NOT_FOUND"].includes(error?.code)) return;
  const name = packageOf(/'([^']+)'/.exec(error.message)?.[1] ?? ""); // the error has no field for it
  try {
    if (name) appendFileSync(process.env.SKILL_MISSING, `lacked npm ${name}\n`);
  } catch {} // the script's own error matters more
});
