// The theme button, which cycles through the system, light and dark colour schemes.

import { h, rerenderPage } from "./dom.js";

const THEME_STORAGE_KEY = "narwhal.theme";
const themes = ["auto", "light", "dark"];
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? "auto";

export function renderThemeButton() {
  const nextTheme = themes[(themes.indexOf(root.dataset.theme) + 1) % themes.length];
  const label = `Theme: ${root.dataset.theme}. Switch to ${nextTheme}`;
  const onclick = () => {
    root.dataset.theme = nextTheme;
    localStorage.setItem(THEME_STORAGE_KEY, nextTheme);
    rerenderPage();
  };
  return h("button.quiet", { id: "theme", title: label, "aria-label": label, onclick }, h("span.theme-icon"));
}
