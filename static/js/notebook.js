// The notebook: streamed text joins both prompts, and the last run can be undone.
{
  const byId = (id) => document.getElementById(id);
  const [form, main, negative] = ["sheets", "prompt", "cfg_negative_prompt"].map(byId);
  const runs = [];

  const save = () => byId("steering").dispatchEvent(new Event("change"));

  const setRunning = (running) => {
    byId("stop-reply").hidden = !running;
    byId("generate").disabled = running;
    byId("undo-writing").disabled = running || !runs.length;
    main.readOnly = negative.readOnly = running;
  };

  const warnOfSpace = () => { byId("trailing-space").hidden = !main.value.endsWith(" "); };
  main.addEventListener("input", warnOfSpace);

  form.addEventListener("htmx:before:request", () => {
    runs.push([main.value, negative.value]);
    byId("notebook-status").textContent = "Waiting for the model…";
    setRunning(true);
  });

  form.addEventListener("notebook-text", ({ detail }) => {
    for (const sheet of negative.value ? [main, negative] : [main]) {
      const atEnd = sheet.scrollHeight - sheet.scrollTop - sheet.clientHeight < 40;
      sheet.setRangeText(JSON.parse(detail.data), sheet.value.length, sheet.value.length);
      if (atEnd) sheet.scrollTop = sheet.scrollHeight;
    }
  });

  form.addEventListener("htmx:finally:request", () => {
    const wrote = runs.at(-1)[0] !== main.value;
    if (wrote) save();
    else runs.pop();
    const status = byId("notebook-status");
    if (!status.textContent.includes("tokens/s")) status.textContent = wrote ? "Stopped." : "";
    setRunning(false);
    warnOfSpace();
  });

  byId("stop-reply").addEventListener("click", () => htmx.trigger(form, "htmx:abort"));
  byId("undo-writing").addEventListener("click", () => {
    [main.value, negative.value] = runs.pop();
    setRunning(false);
    save();
  });
  addEventListener("pagehide", () => main.readOnly && save());
}
