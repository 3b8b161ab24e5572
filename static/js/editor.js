// Forms in the thread: an edit, or the results of calls. What is typed there is never lost to an
// update or to Cancel, and an edit that was left open opens again.
{
  const byId = (id) => document.getElementById(id);
  const touchScreen = matchMedia("(pointer: coarse)").matches;

  const seen = new WeakSet();
  const reopen = () => {
    for (const editor of document.querySelectorAll("#thread .editor")) {
      if (seen.has(editor)) continue;
      seen.add(editor);
      // The draft is named by the address of its editor.
      const source = editor.closest(".turn").querySelector(".edit");
      const address = source.getAttribute("hx-get");
      if (editor.children.length || !draftStorage.has(address)) continue;
      // Claim the draft now, or another tab that shows this message would open an editor for it
      // too.
      draftStorage.put(address, draftStorage.take(address));
      htmx.ajax("GET", address, { source });
    }
  };

  // By form, the id of its editor. A form for the last reply's results has none.
  const editorIds = new WeakMap();
  const remember = (form) => {
    if (form.closest("#thread .editor")) editorIds.set(form, form.closest(".editor").id);
  };

  const remove = (form) => (form.closest(".set-aside") ?? form).remove();

  // Put a form under its message, or below the thread while that message is out of view.
  const place = (form) => {
    const editor = byId(editorIds.get(form));
    const blank = !editorIds.has(form) && document.querySelector(`#thread #${form.id}`);
    if (form.isConnected && !editor && !blank) return;
    remove(form);
    if (editor) {
      editor.replaceChildren(form);
    } else if (blank) {
      blank.replaceWith(form);
    } else {
      const box = byId("set-aside-template").content.firstElementChild.cloneNode(true);
      box.querySelector(".editor").append(form);
      byId("set-aside").append(box);
    }
    // htmx removes the listeners of detached elements, so each control must be processed again.
    for (const control of [form, ...form.querySelectorAll("[hx-post]")]) htmx.process(control, true);
  };

  let typedIn = [];
  let focused;
  document.addEventListener("htmx:before:swap", () => {
    typedIn = [...document.querySelectorAll("#thread form")].filter((form) => draftOf(form)?.unsaved);
    typedIn.forEach(remember);
    focused = document.activeElement;
  });
  const rescue = () => {
    const dropped = typedIn.filter((form) => !form.isConnected);
    for (const form of [...document.querySelectorAll(".set-aside form"), ...dropped]) {
      place(form);
      if (form.contains(focused) && document.activeElement === document.body) focused.focus();
    }
  };
  // Capturing, so that a form is back in the page before drafts.js finds it gone.
  document.addEventListener("htmx:before:settle", rescue, true);
  document.addEventListener("htmx:after:swap", () => {
    rescue();
    typedIn = [];
    reopen();
  });
  document.addEventListener("DOMContentLoaded", reopen);

  // The new version can arrive before the response to the form that made it.
  document.addEventListener("htmx:after:request", ({ detail: { ctx: { request: { form }, response } } }) => {
    if (response.status !== 200 || !form?.closest(".set-aside") || draftOf(form)?.unsaved) return;
    remove(form);
    if (!touchScreen && document.activeElement === document.body) byId("message").focus();
  });

  document.addEventListener("htmx:after:settle", ({ target }) => {
    if (!target.matches?.(".editor")) return;
    const text = target.querySelector("textarea");
    text?.setSelectionRange(text.value.length, text.value.length);
  });

  const restore = (form) => {
    // A newer edit of the same message is discarded, with an Undo of its own.
    const newer = byId(editorIds.get(form))?.querySelector("form");
    if (newer) discard(newer);
    place(form);
    document.dispatchEvent(new Event("draft-forms-changed"));
    form.querySelector("textarea, [name=reason]").focus();
  };

  const discard = (form) => {
    const draft = draftOf(form);
    if (draft.unsaved) notices.offerUndo("What you typed was discarded.", () => restore(form));
    remember(form);
    draft.drop();
    remove(form);
    document.dispatchEvent(new Event("draft-forms-changed"));
  };

  document.addEventListener("click", ({ target }) => {
    if (!target.closest("[data-cancel-edit]")) return;
    const next = target.closest(".turn")?.querySelector(".edit") ?? byId("message");
    discard(target.closest("form") ?? target.closest(".set-aside").querySelector("form"));
    next.focus();
  });
}
