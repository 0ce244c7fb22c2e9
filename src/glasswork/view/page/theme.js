// Light or dark: the system's, until the reader picks one.

const KEY = "glasswork-theme";
const root = document.documentElement;

export function restoreTheme() {
  const chosen = withStorage((storage) => storage.getItem(KEY));
  if (chosen) root.dataset.theme = chosen;
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(KEY, root.dataset.theme));
}

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A browser may refuse storage to a file.
  }
}
