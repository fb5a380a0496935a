// The least that a JavaScript function can do. workerd runs this same file.
export default {
  fetch: () => new Response("hello\n", { headers: { "content-type": "text/plain" } }),
};
