// Sends Node's fetch, http and https through the run's proxy. Node does so itself only from 22.21 and 24.5.
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function useProxy(proxy) {
  const direct = (process.env.NO_PROXY || "").split(",");
  const login = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");

  // Calls back with a socket that leads to the host, over TLS if there are options for it.
  function connect(host, port, tlsOptions, callback) {
    const ready = (socket) => {
      if (!tlsOptions) return callback(null, socket);
      const servername = tlsOptions.servername || (net.isIP(host) ? undefined : host);
      callback(null, tls.connect({ ...tlsOptions, host, servername, socket }));
    };
    const isProxy = host === proxy.hostname && String(port) === proxy.port;
    if (isProxy || direct.includes(host)) return ready(net.connect(port, host));

    const path = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
    const headers = { Host: path, "Proxy-Authorization": `Basic ${login}` };
    const createConnection = () => net.connect(proxy.port, proxy.hostname);
    const request = http.request({ method: "CONNECT", path, headers, createConnection });
    request.on("error", callback);
    request.on("connect", (reply, socket) => {
      if (reply.statusCode === 200) return ready(socket);
      socket.destroy();
      callback(Object.assign(new Error(reply.statusMessage), { code: "ECONNREFUSED" }));
    });
    request.end();
  }

  for (const { Agent } of [http, https]) {
    const original = Agent.prototype.createConnection;
    Agent.prototype.createConnection = function (options, callback) {
      if (options.socketPath || options.socket || typeof callback !== "function") return original.apply(this, arguments);
      connect(options.host, options.port, Agent === https.Agent ? options : null, callback);
    };
  }

  // Node does not export the class of the agent behind fetch, but makes one when Headers is first used.
  if (!globalThis.Headers || !globalThis[DISPATCHER]) return;
  globalThis[DISPATCHER] = new globalThis[DISPATCHER].constructor({
    connect({ hostname, port, protocol, servername }, callback) {
      const isSecure = protocol === "https:";
      const host = hostname.replace(/^\[|\]$/g, "");
      connect(host, port || (isSecure ? 443 : 80), isSecure ? { servername } : null, callback);
    },
  });
}

if (process.env.HTTPS_PROXY && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  useProxy(new URL(process.env.HTTPS_PROXY));
}
