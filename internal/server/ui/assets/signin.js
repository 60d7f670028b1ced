// The sign-in form, which is shown when the scheduler requires a token.

import { tokenStore } from "./api.js";
import { h } from "./dom.js";
import { refreshData } from "./polling.js";

/** Reports whether `error` is an authentication or authorization error, which another token could resolve. */
export function isAuthError(error) {
  return error?.status === 401 || error?.status === 403;
}

export function renderSignInForm(error) {
  const onsubmit = (event) => {
    event.preventDefault();
    tokenStore.set(event.target.elements.token.value.trim().replace(/^bearer\s+/i, ""));
    refreshData();
  };
  return h(
    "form.card.signin",
    { onsubmit },
    h("h1", "Sign in"),
    h("p", "Queues, users, applications and pods are shown only with a Kubernetes token. To get one:"),
    h(
      "pre",
      error.message.match(/kubectl .*[^.]/)?.[0] ??
        "kubectl -n NAMESPACE create token narwhal-reader --audience narwhal",
    ),
    h("label", { for: "token" }, "Token"),
    h("input", {
      id: "token",
      type: "password",
      required: true,
      autocomplete: "off",
      pattern: "[ -~]+",
      title: "A token is plain ASCII text.",
    }),
    h("p.bad", { role: "alert" }, getAuthErrorMessage(error)),
    h("button.primary", "Sign in"),
    h("small", "The token stays in this tab, and is sent only to this address."),
  );
}

function getAuthErrorMessage(error) {
  if (error.status === 403) return error.message;
  return tokenStore.get() && "The token was not accepted. It may have expired, or lack the audience narwhal.";
}

export function renderSignOutButton() {
  const onclick = () => {
    tokenStore.remove();
    location.reload();
  };
  return tokenStore.get() && h("button.quiet", { id: "sign-out", onclick }, "Sign out");
}
