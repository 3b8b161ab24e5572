// The switches of MCP servers and their tools. They are saved as one field, which has the names of
// the servers that are on, and !NAME for each tool that is off.
if (document.getElementById("tool-servers")) {
  const POLL_MILLISECONDS = 2000;
  const byId = (id) => document.getElementById(id);
  const words = () => new Set(byId("server_tools").value.split(" ").filter(Boolean));
  const inView = () => byId("tool-servers").checkVisibility();
  const refresh = () => {
    const source = byId("tool-servers");
    htmx.ajax("GET", `${source.dataset.address}?in_view=${inView()}`, { source });
  };

  const show = () => {
    const chosen = words();
    const offered = [];
    for (const server of document.querySelectorAll(".tool-server")) {
      const main = server.querySelector("[data-server]");
      main.checked = chosen.has(main.dataset.server);
      for (const tool of server.querySelectorAll("[data-tool]")) {
        tool.disabled = !main.checked;
        tool.checked = main.checked && !chosen.has(`!${tool.dataset.tool}`);
        if (tool.checked) offered.push(Number(tool.dataset.tokens));
      }
    }
    byId("tools-on").textContent = offered.length ? `: ${offered.length} on` : "";
    const cost = byId("tools-cost");
    if (!cost) return;
    const tokens = offered.reduce((sum, each) => sum + each, 0);
    const share = Math.max(1, Math.round((100 * tokens) / cost.dataset.context));
    cost.textContent = tokens ? `These take about ${tokens.toLocaleString("en")} tokens, ${share}% of the context.` : "";
  };

  // On the document, so that the field is set before drafts.js reads it on the window.
  document.addEventListener("input", ({ target }) => {
    if (!target.closest("#tool-servers")) return;
    const { server, tool } = target.dataset;
    const chosen = words();
    chosen[target.checked === Boolean(server) ? "add" : "delete"](server ?? `!${tool}`);
    byId("server_tools").value = [...chosen].join(" ");
    show();
  });

  for (const moment of ["DOMContentLoaded", "tools-changed"]) document.addEventListener(moment, refresh);
  document.addEventListener("draft-shown", show);
  document.addEventListener("htmx:after:settle", ({ target }) => ["tool-servers", "page"].includes(target.id) && show());
  document.addEventListener("toggle", ({ target }) => target.id === "group-tools" && target.open && refresh(), true);
  setInterval(() => {
    if (!document.hidden && (inView() || document.querySelector(".tool-server[data-state=starting]"))) refresh();
  }, POLL_MILLISECONDS);
}
