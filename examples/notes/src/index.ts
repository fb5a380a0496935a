// A JSON API on a bucket, with Hono and zod.

import { Hono } from "hono";
import { z } from "zod";

const Note = z.object({ title: z.string().min(1).max(200), done: z.boolean().default(false) });
const app = new Hono<{ Bindings: Env }>();

app.get("/health", (c) => c.text("ok\n"));

app.get("/notes", async (c) => {
  const page = await c.env.NOTES.list({ limit: 50, cursor: c.req.query("cursor") });
  const notes = await Promise.all(page.keys.map(({ name }) => c.env.NOTES.get(name, "json")));
  return c.json({ notes: notes.filter((note) => note !== null), cursor: page.cursor });
});

app.post("/notes", async (c) => {
  const parsed = Note.safeParse(await c.req.json().catch(() => undefined));
  if (!parsed.success) return c.json({ error: z.prettifyError(parsed.error) }, 400);
  const note = { id: crypto.randomUUID(), ...parsed.data };
  await c.env.NOTES.put(note.id, JSON.stringify(note));
  return c.json(note, 201);
});

app.get("/notes/:id{[0-9a-f-]{36}}", async (c) => {
  const note = await c.env.NOTES.get<object>(c.req.param("id"), "json");
  return note ? c.json(note) : c.notFound();
});

app.delete("/notes/:id{[0-9a-f-]{36}}", async (c) => {
  await c.env.NOTES.delete(c.req.param("id"));
  return c.body(null, 204);
});

export default app;
