// The theme, applied before the first paint and kept in this browser.
{
  const apply = () => {
    const theme = localStorage.getItem("tiller-theme") ?? "system";
    document.documentElement.dataset.theme = theme;
    const select = document.getElementById("theme");
    if (select) select.value = theme;
  };
  document.addEventListener("change", ({ target }) => {
    if (target.id !== "theme") return;
    localStorage.setItem("tiller-theme", target.value);
    apply();
  });
  addEventListener("storage", apply);
  addEventListener("DOMContentLoaded", apply);
  apply();
}
