// A browser for one test. Any uncaught error, breach of the content policy, or request to another host fails it.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { get } from "node:http";
import { createRequire } from "node:module";

const { chromium } = createRequire(import.meta.url)("playwright-core");

export const link = process.env.SIGN_IN_LINK;
export const admin = new URL(link).origin;

/** Calls a function, and returns the status. */
export const call = (name, path) =>
  new Promise((resolve, reject) => {
    const options = { headers: { host: `${name}.localhost` }, agent: false };
    get(process.env.FUNCTIONS_URL + path, options, (reply) => resolve(reply.resume().statusCode)).on("error", reject);
  });

export async function session(options, test) {
  const executablePath = process.env.CHROMIUM ?? execSync("command -v chromium", { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const context = await browser.newContext(options);
    context.setDefaultTimeout(90_000);
    const [page, faults] = [await context.newPage(), []];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on(
      "console",
      (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && faults.push(message.text()),
    );
    page.on("request", (request) => request.url().includes(admin) || faults.push(request.url()));
    await test(page, context).catch(async (error) => {
      console.error(faults, await page.locator("body").innerText());
      throw error;
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

/** Presses an action's button, and confirms it. */
export async function act(page, name) {
  await page.getByRole("main").getByRole("button", { name }).click();
  await page.getByRole("dialog").getByRole("button", { name }).click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
}
