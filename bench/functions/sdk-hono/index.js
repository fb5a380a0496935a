import { Hono } from "hono";

export default new Hono()
  .get("/", (c) => c.text("hello\n"))
  .get("/users/:id", (c) => c.json({ id: c.req.param("id"), tags: c.req.queries("tag") ?? [] }))
  .put("/users/:id", async (c) => c.json({ ...(await c.req.json()), id: c.req.param("id") }))
  .delete("/users/:id", (c) => c.body(null, 204));
