import { link, session } from "./session.mjs";

await session({}, async (page) => {
  await page.goto(link);
  const rows = page.getByRole("region", { name: "Nodes" }).getByRole("row");
  await rows.filter({ hasText: "this one" }).getByText("live").waitFor();
  await rows.getByText("silent").waitFor();
});
