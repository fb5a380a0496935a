export default {
  fetch(request: Request, env: Env): Response {
    const url = new URL(request.url);
    if (url.pathname === "/health") return new Response("ok\n");
    return new Response(`${env.GREETING ?? "hello"}, ${url.searchParams.get("name") ?? "world"}\n`);
  },
} satisfies ExportedHandler;
