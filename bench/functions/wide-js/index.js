// A route for each job of the `wide` benchmark.
import { Hono } from "hono";
import Mustache from "mustache";
import page from "./orders.html";

const REQUEST = /"(GET|POST) \/([a-z]+)\/[0-9]+ HTTP\/1\.1" ([0-9]{3})/g;

function bill({ id, customer, lines }) {
  return { id, customer, cents: lines.reduce((sum, line) => sum + line.quantity * line.cents, 0) };
}

function countRequests(log) {
  const counts = {};
  for (const [, ...parts] of log.matchAll(REQUEST)) {
    const kind = parts.join(" ");
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  return counts;
}

export default new Hono()
  .get("/", (c) => c.html(Mustache.render(page, { orders: [] })))
  .post("/template", async (c) => c.html(Mustache.render(page, { orders: await c.req.json() })))
  .post("/json", async (c) => c.json((await c.req.json()).filter((order) => !order.paid).map(bill)))
  .post("/regex", async (c) => c.json(countRequests(await c.req.text())))
  .post("/gzip", (c) => c.body(c.req.raw.body.pipeThrough(new CompressionStream("gzip"))));
