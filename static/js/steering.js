// The steering panel: keeps sliders and numbers in step, and raises the strength for a negative
// prompt.
if (document.getElementById("steering")) {
  const byId = (id) => document.getElementById(id);
  const typed = (id) => Boolean(byId(id)?.value.trim());
  const scale = () => Number(byId("cfg_scale").value || 1);
  const draft = () => draftOf(byId("steering"));
  const rows = () => [...document.querySelectorAll(".row")];
  const rowsSteer = () => rows().some(
    (row) => row.elements.row_prompt.value.trim() && Number(row.elements.row_weight.value),
  );
  const guided = () => Boolean(byId("cfg_scale")) && (scale() !== 1 || rowsSteer());
  const strong = () => JSON.parse(byId("guidance").dataset.strong);
  const isStrong = () => Boolean(byId("cfg_scale")) && scale() >= strong().cfg_scale;
  let wasGuided = guided();
  let wasStrong = isStrong();

  // The folded rules that are in force are named on their fold.
  const nameRules = () => {
    const isOn = (field) => {
      if (field.type === "checkbox") return field.checked;
      if (field.type === "number") return Number(field.value);
      return field.options ? field.selectedIndex > 0 : field.value.trim();
    };
    const fields = [...document.querySelectorAll("#more-rules [name]:not([type=hidden])")].filter(isOn);
    const names = new Set(fields.map((field) => field.closest(".between, .field").querySelector("label").textContent));
    if (byId("rules-in-force")) byId("rules-in-force").textContent = names.size ? `: ${[...names].join(", ")}` : "";
  };

  const explain = (raised = false) => {
    nameRules();
    const note = byId("guidance-note");
    if (!note) return;
    const negative = typed("cfg_negative_prompt");
    let text = "Off until you say what to steer away from.";
    if (raised) text = `Raised to ${scale()}, so that the negative prompt takes effect.`;
    else if (scale() === 1 && negative) text = "At strength 1 the negative prompt does nothing.";
    else if (scale() === 1 && rowsSteer()) text = "Only the weighted prompts steer.";
    else if (scale() !== 1 && negative) text = `Steering ${scale() > 1 ? "away from" : "toward"} the negative prompt.`;
    else if (scale() !== 1 && byId("manuscript") && !typed("system_prompt")) text = "With no negative prompt, this sets how closely to follow the text.";
    else if (scale() !== 1 && (typed("system_prompt") || typed("character_description"))) text = "With no negative prompt, this sets how closely to follow the system prompt.";
    else if (scale() !== 1) text = "There is nothing to steer by yet: write a system or a negative prompt.";
    if (note.textContent !== text) note.textContent = text;
    note.classList.toggle("warning", scale() === 1 && negative);
    byId("guidance").classList.toggle("raised", raised);
    byId("guidance").classList.toggle("on", guided());
  };

  const setNumber = (pair, value, except) => {
    for (const input of pair.querySelectorAll("input")) if (input !== except) input.value = value;
  };

  const setField = (field, value) => {
    if (field.type === "checkbox") field.checked = value === "true";
    else if (field.closest(".number")) setNumber(field.closest(".number"), value);
    else field.value = value;
  };

  document.addEventListener("input", ({ target }) => {
    if (!target.closest("#steering") || !byId("cfg_scale")) return;
    const pair = target.closest(".number");
    if (pair) setNumber(pair, target.value, target);
    const writing = target.id === "cfg_negative_prompt" && typed(target.id);
    const raise = writing && scale() === 1;
    const { cfg_scale: [, suggestedScale], ...others } = JSON.parse(byId("guidance").dataset.suggested);
    if (raise) setField(byId("cfg_scale"), suggestedScale);
    // When guidance is first switched on, apply the suggested settings to fields still at their
    // default.
    const starts = guided() && !wasGuided;
    for (const [name, [byDefault, suggested]] of Object.entries(starts ? others : {})) {
      if (draft().values()[name]?.[0] === byDefault) setField(byId(name), suggested);
    }
    wasGuided ||= guided();
    // A strength that first becomes high brings a cut-off, unless the person has set one.
    const cutOff = byId("cfg_plausibility");
    if (isStrong() && !wasStrong && cutOff && !Number(cutOff.value)) setField(cutOff, strong().cfg_plausibility);
    wasStrong ||= isStrong();
    explain(raise || (writing && byId("guidance").matches(".raised")));
  });

  // Update the sliders and the note after the server or a draft has set the fields.
  const catchUp = () => {
    for (const number of byId("steering").querySelectorAll(".number [name]")) {
      setNumber(number.closest(".number"), number.value, number);
    }
    wasGuided = guided();
    wasStrong = isStrong();
    explain();
  };
  document.addEventListener("draft-shown", catchUp);

  // A preset, Reset or Keep has the server redraw the controls.
  let beforeRedraw;
  document.addEventListener("htmx:after:request", ({ detail: { ctx } }) => {
    if (ctx.response.raw.headers.get("HX-Trigger")?.includes("steering-replaced")) beforeRedraw ??= draft().values();
  });
  // A morph changes the fields' defaults; reset() makes those their values.
  document.addEventListener("steering-replaced", () => {
    byId("steering").reset();
    catchUp();
    draft().recordEdits();
    if (beforeRedraw) panelHistory.record(beforeRedraw);
    beforeRedraw = undefined;
  });

  byId("panel").addEventListener("keydown", (event) => {
    const { target, key } = event;
    const direction = { ArrowUp: 1, ArrowDown: -1 }[key];
    if (!direction || !target.dataset.step || target.step !== "any") return;
    event.preventDefault();
    target.value = Number((Number(target.value) + direction * target.dataset.step).toFixed(10));
    target.dispatchEvent(new Event("input", { bubbles: true }));
  });

  document.addEventListener("htmx:before:settle", ({ target }) => {
    if (target.id === "page") explain();
    if (target.id !== "from-backend") return;
    draft().restore();
    catchUp();
  });

  // A weighted prompt has a text, a mode and a weight.
  const ROW_FIELDS = 3;
  document.addEventListener("draft-fit", ({ detail: values }) => {
    const blanks = byId("blank-rows").content.children;
    const count = values.length / ROW_FIELDS;
    while (rows().length > count) rows().at(-1).remove();
    while (rows().length < count) byId("add-row").before(blanks[rows().length].cloneNode(true));
    if (count) byId("more-settings").open = true;
    byId("add-row").hidden = count >= blanks.length;
  });

  document.addEventListener("click", ({ target }) => {
    const button = target.closest("#add-row, .row button");
    if (!button) return;
    const values = draft().values().cfg_prompts;
    const row = button.closest(".row");
    const erasesText = Boolean(row?.elements.row_prompt.value.trim());
    const blank = byId("blank-rows").content.firstElementChild.querySelectorAll("[name]");
    if (row) values.splice(rows().indexOf(row) * ROW_FIELDS, ROW_FIELDS);
    else values.push(...[...blank].map((field) => field.value));
    const before = draft().values();
    draft().set("cfg_prompts", values);
    if (erasesText) panelHistory.record(before);
    (row ? byId("add-row") : rows().at(-1).querySelector("textarea")).focus();
  });

  // Scroll an opened <details> into view, since at the panel's end it would open out of sight.
  byId("panel").addEventListener("click", ({ target }) => {
    const fold = target.closest("summary")?.parentElement;
    if (fold) requestAnimationFrame(() => fold.open && fold.scrollIntoView({ block: "nearest" }));
  });

  byId("steering").addEventListener("submit", (event) => event.preventDefault());
  explain();
}
