// Notices about requests that failed in ways that the server could not put into words.
{
  const inBackground = ({ sourceElement }) => sourceElement.matches("[data-background]");
  const clear = () => document.querySelectorAll(".notices").forEach((n) => n.replaceChildren());

  const tell = (message) => {
    for (const region of document.querySelectorAll(".notices")) {
      const notice = document.getElementById("notice-template").content.cloneNode(true);
      notice.querySelector("p").textContent = message;
      region.replaceChildren(notice);
    }
  };

  let failedSave = false;
  document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
    const autosave = ctx.sourceElement.matches("[data-autosave]");
    if (autosave ? failedSave : ctx.request.method === "POST" && !inBackground(ctx)) clear();
    // Lets a last change through as the page is left. Browsers allow that for 64 kB.
    if (autosave) ctx.request.keepalive = String(ctx.request.body).length < 30000;
  });

  document.addEventListener("htmx:after:request", ({ detail: { ctx } }) => {
    const { status } = ctx.response;
    if (ctx.sourceElement.matches("[data-autosave]")) failedSave = status >= 400;
    if (status >= 400 && status !== 401 && !inBackground(ctx) && !ctx.text.includes("<hx-partial")) {
      tell(`That did not work: the server answered with status ${status}.`);
    }
  });

  document.addEventListener("htmx:error", ({ detail: { ctx } }) => {
    if (ctx && !inBackground(ctx)) tell("Tiller cannot be reached. What you typed is still here.");
  });

  document.addEventListener("click", ({ target }) => target.closest("[data-dismiss]") && clear());
}
