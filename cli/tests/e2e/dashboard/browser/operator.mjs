import assert from "node:assert/strict";
import { act, admin, call, link, session } from "./session.mjs";

await session({}, async (page, context) => {
  const region = (name) => page.getByRole("region", { name, exact: true });
  const requests = (count) => page.locator(".stats dd").first().getByText(count, { exact: true }).waitFor();

  // The link signs in, and leaves no code in the address and no cookie.
  const shell = await page.goto(link);
  assert.match(shell.headers()["content-security-policy"], /default-src 'none'/);
  await requests("0");
  assert.equal(page.url(), `${admin}/#/overview`);
  assert.deepEqual(await context.cookies(), []);

  // Traffic appears with no reload.
  for (let calls = 0; calls < 6; calls++) assert.equal(await call("shop--acme", "/"), 200);
  assert.equal(await call("shop--acme", "/panic"), 500);
  await requests("7");
  await region("Failures by outcome").getByText("trap").waitFor();
  assert.match(await region("Requests").locator("path.bars").first().getAttribute("d"), /^M/);

  // From what is failing, to the call, to why.
  await region("Failing").getByRole("link", { name: "1 errors of shop" }).click();
  await region("Invocations").getByRole("row", { name: "trap" }).getByRole("link").click();
  await region("Log and backtrace").getByText("the guest's own secret reason").waitFor();
  await region("Where its time went").getByText("Queued").waitFor();

  // A function's text stays text.
  await region("Call").getByRole("link", { name: "shop" }).click();
  await region("Cycles for each call").getByText("Of the last 7 calls").waitFor();
  const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
  await call("shop--acme", `/log?out=${encodeURIComponent(`${markup}\x1b[2J\u202e`)}`);
  await region("Live log").getByText(`${markup}\\u{1b}[2J\\u{202e}`).waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);

  await act(page, "Roll back");
  await region("Versions").getByRole("row", { name: "v1 100%" }).waitFor();

  await page.getByRole("link", { name: "acme", exact: true }).click();
  await act(page, "Suspend");
  assert.equal(await call("shop--acme", "/"), 503);
  await act(page, "Resume");

  // Searching, by keyboard.
  await page.getByRole("navigation").getByRole("link", { name: "Functions" }).press("Enter");
  await region("All functions").getByRole("link", { name: "shop", exact: true }).waitFor();
  await page.getByRole("searchbox", { name: "Search functions" }).pressSequentially("p2");
  await region("All functions").getByRole("link", { name: "shop", exact: true }).waitFor({ state: "detached" });
  await region("All functions").getByRole("link", { name: "p2" }).waitFor();

  // In another tab, the link is spent.
  const other = await context.newPage();
  await other.goto(link);
  await other.getByRole("alert").getByText("used or has expired").waitFor();

  // A function's page on the same host finds nothing of the sign-in, and the API gives it nothing.
  await other.goto(`${process.env.FUNCTIONS_URL}/headers?content-type=text/html`);
  const found = await other.evaluate(async (admin) => {
    const asked = fetch(`${admin}/api/v1/tenants`, { credentials: "include" });
    return [document.cookie, sessionStorage.length, localStorage.length, await asked.catch(() => "refused")];
  }, admin);
  assert.deepEqual(found, ["", 0, 0, "refused"]);
});
