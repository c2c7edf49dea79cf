// The connection: the daemon at TIANWEN_ADDR, or else the one of this user's home.
import { randomUUID } from "node:crypto";
import { readFileSync, realpathSync } from "node:fs";
import { connect } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import type { Interceptor, Transport } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

const { TIANWEN_ADDR, TIANWEN_TOKEN, TIANWEN_CA_CERT, TIANWEN_HOME, XDG_DATA_HOME } = process.env;

/** Every call needs the token, and every write an idempotency key. */
function signed(token: string): Interceptor {
  return (next) => (request) => {
    request.header.set("authorization", `Bearer ${token}`);
    if ("idempotencyKey" in request.message && !request.message.idempotencyKey) {
      Object.assign(request.message, { idempotencyKey: randomUUID() });
    }
    return next(request);
  };
}

function local(): Transport {
  const home = TIANWEN_HOME || join(XDG_DATA_HOME || join(homedir(), ".local/share"), "tianwen");
  const socket = realpathSync(join(home, "daemon.sock"));
  return createGrpcTransport({
    baseUrl: "http://localhost",
    nodeOptions: { createConnection: () => connect(socket) },
    interceptors: [signed(TIANWEN_TOKEN || readFileSync(join(home, "token"), "utf8").trim())],
  });
}

/** The token travels unencrypted only on loopback. */
function remote(address: string): Transport {
  const { host, hostname, protocol } = new URL(address.includes("://") ? address : `http://${address}`);
  const isPlain = protocol === "http:" && ["localhost", "127.0.0.1", "[::1]"].includes(hostname);
  return createGrpcTransport({
    baseUrl: `${isPlain ? "http" : "https"}://${host}`,
    nodeOptions: TIANWEN_CA_CERT ? { ca: readFileSync(TIANWEN_CA_CERT) } : {},
    interceptors: [signed(TIANWEN_TOKEN ?? "")],
  });
}

export const transport: Transport = TIANWEN_ADDR ? remote(TIANWEN_ADDR) : local();
