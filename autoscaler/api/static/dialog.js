// Takes one command from its form, through a preview and a confirmation, to its outcome.

import {events, get, newKey, post} from "./api.js";
import {h, patch} from "./dom.js";
import {sentence} from "./format.js";
import {actionHref, blockedLabel, button, link, outcome, sizeChange} from "./widgets.js";

const FOLLOW_MS = 1000;
// A drain may start an action in each of hundreds of clusters.
const FOLLOWED_AT_ONCE = 5;

const element = document.querySelector("dialog");
let active = null;

element.addEventListener("close", () => {
  if (element.open) return;
  active = null;
  patch(element, []);
  events.dispatchEvent(new Event("change"));
});
// The answer to a command that is on its way must be seen.
element.addEventListener("cancel", event => active?.isSending && event.preventDefault());

export function closeDialog() {
  element.close();
}

/**
 * Opens the dialog for a command, which has:
 * - `title`, `text`, and `verb` for the button that sends it;
 * - `address`, and `body(values)`, which gets the values of the form's `fields`;
 * - if it can delete, `preview(result)` and `victims(result)`, which get a dry run's result;
 * - `done(result)`, which says what happened, and `queued(reply)`, which lists what to follow.
 */
export function openDialog(command) {
  active = new Dialog(command);
  active.draw();
  element.showModal();
  element.querySelector("input")?.select();
  if (command.preview && !command.fields) active.submit();
}

class Dialog {
  // The body and its idempotency key, once they are settled, and whether they may have arrived.
  request = null;
  preview = null;
  reply = null;
  followed = [];
  error = null;
  isBusy = false;
  isSending = false;

  constructor(command) {
    this.command = command;
  }

  async submit() {
    if (this.isBusy || this.reply) return;
    const values = Object.fromEntries(new FormData(element.querySelector("form")));
    this.request ??= {body: this.command.body?.(values) ?? {}, key: newKey(), wasSent: false};
    this.isBusy = true;
    this.error = null;
    this.draw();
    try {
      if (this.command.preview && !this.preview) this.preview = await this.dryRun();
      else if (await this.previewStillHolds()) await this.send();
    } catch (error) {
      this.error = sentence(error.message);
      if (!this.preview) this.request = null;
    }
    this.isBusy = this.isSending = false;
    this.draw();
    // Not the button that confirms, which a second Enter would press unread.
    if (this === active) element.querySelector(".result").focus();
    if (this.reply) await this.follow();
  }

  dryRun() {
    return post(this.command.address, {...this.request.body, dry_run: true});
  }

  /** A preview may have been open for long. It asks again if other nodes would go by now. */
  async previewStillHolds() {
    if (!this.preview || this.request.wasSent) return true;
    const victims = ({data}) => this.command.victims(data).map(({id}) => id);
    const agreed = new Set(victims(this.preview));
    const latest = await this.dryRun();
    if (victims(latest).every(id => agreed.has(id))) return true;
    this.preview = latest;
    this.error = "Nothing was sent: other nodes would be deleted by now. Check the new preview.";
    return false;
  }

  async send() {
    if (this !== active) return;
    const {address, queued} = this.command;
    this.isSending = this.request.wasSent = true;
    this.draw();
    try {
      this.reply = await post(address, this.request.body, this.request.key);
    } catch (error) {
      if (error.status === 0 || error.status >= 500) {
        error.message += ". It may have arrived; sending it again from here is safe.";
      }
      throw error;
    }
    this.followed = queued?.(this.reply) ?? [];
    events.dispatchEvent(new Event("change"));
  }

  async follow() {
    const unfinished = () =>
      this.followed.filter(({action}) => !action || action.status === "pending");
    for (let round = 0; this === active && unfinished().length; round++) {
      if (round) await new Promise(resolve => setTimeout(resolve, FOLLOW_MS));
      if (document.hidden || this !== active) continue;
      const due = unfinished().sort((a, b) => (a.round ?? -1) - (b.round ?? -1));
      this.error = null;
      for (const each of due.slice(0, FOLLOWED_AT_ONCE)) {
        each.round = round;
        try {
          each.action = await get(each.address, {cluster: each.cluster});
        } catch (error) {
          // An action that is not found is still on the broker.
          if (error.status !== 404) this.error = `It was sent, but now ${error.message}.`;
        }
      }
      this.draw();
    }
  }

  edit() {
    this.request = this.preview = this.error = null;
    this.draw();
    element.querySelector("input").focus();
  }

  result() {
    const {command, reply, preview, followed} = this;
    if (!reply) return preview && command.preview(preview.data);
    const progress = ({cluster, action}) => h("li", action
      ? [link(actionHref(action), cluster), " ", outcome(action), sizeChange(action),
        h("p", sentence(action.reason)),
        action.blocked && h("p.dim", `${blockedLabel(action)}: ${action.blocked}`)]
      : `${cluster}: waiting for a worker to take it`);
    return [h("p", command.done(reply.data)), h("ul.plain-list", followed.map(progress))];
  }

  buttons() {
    const {command, reply, preview, isBusy} = this;
    if (reply) return button("Close", closeDialog);
    const deletes = preview && command.victims(preview.data).length > 0;
    const needsPreview = command.preview && !preview;
    return [
      h("button", {type: "button", onclick: closeDialog, disabled: this.isSending}, "Close"),
      preview && command.fields && !isBusy && button("Change", () => this.edit()),
      h(deletes ? "button.danger" : "button.primary", {
        "aria-disabled": String(isBusy),
        // The second click of a double click must not confirm what the first has previewed.
        onclick: event => {
          if (event.detail > 1) event.preventDefault();
        },
      }, needsPreview ? "Preview" : command.verb),
    ];
  }

  draw() {
    if (this !== active) return;
    const {command, reply, preview, request, error, isBusy} = this;
    const {warnings = [], data = {}} = reply ?? preview ?? {};
    const onsubmit = event => {
      event.preventDefault();
      this.submit();
    };
    patch(element, [h("form", {key: command.address, onsubmit},
      h("h2", {id: "dialog-title"}, command.title),
      h("p.dim", command.text),
      command.fields && h("fieldset", {disabled: request !== null}, command.fields),
      h("div.result", {tabindex: -1, role: "status"},
        this.result(),
        [...warnings, data.warning].map(text => text && h("p.warning", `Warning: ${text}`)),
        isBusy && h("p.dim", "Working…")),
      h("p.error", {role: "alert"}, error),
      h("div.controls", this.buttons()))]);
  }
}
