// The sign-in form, and addresses that hold a password.

import {signIn} from "./api.js";
import {h} from "./dom.js";
import {sentence} from "./format.js";

/** `notice` says why the form is shown. `done` gets null, or why the token was refused. */
export function signInForm(notice, done) {
  async function onsubmit(event) {
    event.preventDefault();
    const token = new FormData(event.target).get("token");
    done(await signIn(token).then(() => null, error => sentence(`${error.message}.`)));
  }
  return h("main.sign-in", {key: "sign-in"},
    h("form.card.padded", {onsubmit},
      h("h1", "Sign in to autoscaler"),
      h("p.error", {role: "alert"}, notice),
      // A password manager files the token under this name.
      h("input", {hidden: true, autocomplete: "username", value: "autoscaler"}),
      h("label", "Token",
        h("input", {
          name: "token",
          type: "password",
          required: true,
          autocomplete: "current-password",
        })),
      h("button.primary", "Sign in"),
      h("p.dim", "An admin makes one with ", h("code", "autoscaler tokens create"), "."),
      h("a", {href: `./?auth=basic${location.hash}`}, "Use the browser's password prompt")));
}

/**
 * Has the browser remember the password of http://user:TOKEN@host/, and then drops it from the
 * address, where every copied link would carry it. Returns whether the page is being left for that.
 *
 * A browser uses such a password only when it is challenged, which takes `?auth=basic`. Chromium
 * hides it in `location`, but not in `document.URL`.
 */
export function leavesToUsePassword() {
  const url = new URL(document.URL);
  if (!url.password) return false;
  if (url.searchParams.get("auth") === "basic") url.username = url.password = url.search = "";
  else url.search = "auth=basic";
  location.replace(url);
  return true;
}
