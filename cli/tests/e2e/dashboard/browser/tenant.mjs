import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { admin, session } from "./session.mjs";

await session({ viewport: { width: 360, height: 740 }, colorScheme: "dark" }, async (page) => {
  await page.goto(admin);
  const signIn = async (token) => {
    await page.getByLabel("token").fill(token);
    await page.keyboard.press("Enter");
  };
  await signIn("lgn_wrong");
  await page.getByRole("alert").getByText("unknown or revoked").waitFor();
  await signIn(` ${process.env.TENANTS_TOKEN} `);

  for (const [name, expected] of [
    ["Overview", "shop"],
    ["Functions", "shop"],
    ["Tenant", "25% of the cap is spent"],
    ["Billing", "2.00 EUR"],
  ]) {
    await page.getByRole("navigation").getByRole("link", { name }).click();
    await page.locator("nav [aria-current]").getByText(name).waitFor();
    await page.getByText(expected).first().waitFor();
    await page.waitForFunction(() => !document.querySelector("[aria-busy]"));
    assert.doesNotMatch(await page.getByRole("main").innerText(), /\bp2\b|Suspend/);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, `${name} is too wide`);
  }

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  assert.match(readFileSync(await download.path(), "utf8"), /^tenant,function,invocations,.*\nacme,shop,2,.*\n$/);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const dark = await background();
  await page.getByRole("button", { name: "Theme" }).click();
  assert.notEqual(await background(), dark);

  await page.goto(`${admin}/#/functions/default/p2`);
  await page.getByRole("alert").getByText("does not manage").first().waitFor();

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.reload();
  await page.getByRole("button", { name: "Sign in" }).waitFor();
});
