// The dialog that the server fills, the chat's menu, and the list's scroll position.
{
  const dialog = () => document.getElementById("dialog");

  document.addEventListener("htmx:after:settle", ({ target }) => {
    if (target.id !== "dialog-body") return;
    if (!dialog().open) dialog().showModal();
    else if (!dialog().contains(document.activeElement)) dialog().querySelector("button").focus();
    dialog().querySelector("input[autofocus]")?.select();
  });
  document.addEventListener("close-dialog", () => dialog().close());

  document.addEventListener("click", ({ target }) => {
    if (target.closest("[data-close]")) target.closest("dialog").close();
    target.closest(".menu > *")?.parentElement.hidePopover();
    const opener = target.closest("[data-opens]");
    if (opener) document.getElementById(opener.dataset.opens).showModal();
  });

  const placeMenu = ({ target: menu }) => {
    if (!menu.matches(".menu")) return;
    const button = document.querySelector(`[popovertarget="${menu.id}"]`).getBoundingClientRect();
    menu.style.top = `${button.bottom + 4}px`;
    menu.style.left = `min(${button.left}px, 100vw - 14rem)`;
  };
  document.addEventListener("beforetoggle", placeMenu, true);

  const list = document.getElementById("chat-list");
  list.scrollTop = Number(sessionStorage.getItem("tiller-list"));
  addEventListener("pagehide", () => sessionStorage.setItem("tiller-list", list.scrollTop));
}
