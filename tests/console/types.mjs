// Prints the types of the API as the console sees it, from a FileDescriptorSet in JSON on stdin.

import { readFileSync } from "node:fs";

/** @typedef {{ name: string, type: string, typeName: string, label: string, oneofIndex?: number }} Field */
/** @typedef {{ name: string, value: { name: string }[] }} Enum */
/** @typedef {{ name: string, field?: Field[], nestedType?: Message[], enumType?: Enum[], options?: { mapEntry?: boolean } }} Message */
/** @typedef {{ name: string, inputType: string, outputType: string, serverStreaming?: boolean }} Method */
/** @typedef {{ package: string, messageType?: Message[], enumType?: Enum[], service?: { name: string, method: Method[] }[] }} File */

/** To protobuf any message can be absent. The daemon fills in these wherever the console reads them. */
const ALWAYS =
  "binding charter evaluation failure goal label move node notice plan pointer report run signal skill terms totals transcript".split(
    " ",
  );

/** @type {File[]} */
const files = JSON.parse(readFileSync(0, "utf8")).file.filter(
  (/** @type {File} */ file) => file.package === "tianwen.v1",
);
/** @type {Map<string, Message>} */
const messages = new Map();
/** @type {Map<string, string[]>} */
const enums = new Map();

/** @type {(prefix: string, inner?: Message[], innerEnums?: Enum[]) => void} */
const gather = (prefix, inner = [], innerEnums = []) => {
  for (const { name, value } of innerEnums)
    enums.set(
      prefix + name,
      value.map((one) => one.name),
    );
  for (const message of inner) {
    messages.set(prefix + message.name, message);
    gather(prefix + message.name, message.nestedType, message.enumType);
  }
};
for (const file of files) gather("", file.messageType, file.enumType);

const nameOf = (/** @type {string} */ full) => full.replace(".tianwen.v1.", "").replaceAll(".", "");

/**
 * A request names an enum's value as the .proto file does, and an answer as the docs do.
 * @param {Field} field
 * @param {boolean} isRequest
 * @returns {string}
 */
function typeOf({ type, typeName = "", label }, isRequest) {
  const [name, list] = [nameOf(typeName), label === "LABEL_REPEATED" ? "[]" : ""];
  const [message, values] = [messages.get(name), enums.get(name)];
  if (message?.options?.mapEntry && message.field) return `Record<string, ${typeOf(message.field[1], isRequest)}>`;
  if (message) return (isRequest ? `Request["${name}"]` : name) + list;
  if (values) {
    const word = (/** @type {string} */ value) =>
      value === values[0]
        ? ""
        : value.slice(values[0].replace("UNSPECIFIED", "").length).toLowerCase().replaceAll("_", "-");
    return `(${values.map((value) => `"${isRequest ? value : word(value)}"`).join(" | ")})${list}`;
  }
  return (type === "TYPE_BOOL" ? "boolean" : /STRING|BYTES|_FIXED64/.test(type) ? "string" : "number") + list;
}

/** @type {(owner: string, field: Field) => string} */
const answerField = (owner, field) => {
  const isSure = ALWAYS.includes(field.name) || (field.name === "text" && ["Task", "WorkflowStep"].includes(owner));
  const mayBeNull = field.type === "TYPE_MESSAGE" && field.label !== "LABEL_REPEATED" && !isSure;
  return `${field.name}${field.oneofIndex === undefined ? "" : "?"}: ${typeOf(field, false)}${mayBeNull ? " | null" : ""};`;
};

const calls = files.flatMap(({ service = [] }) =>
  service.flatMap(({ name, method }) =>
    method
      .filter((one) => !one.serverStreaming)
      .map((one) => `"${name}/${one.name}": [Request["${nameOf(one.inputType)}"], ${nameOf(one.outputType)}];`),
  ),
);
const answers = [...messages].map(
  ([name, { field = [] }]) => `interface ${name} { ${field.map((one) => answerField(name, one)).join(" ")} }`,
);
const requests = [...messages].map(
  ([name, { field = [] }]) => `${name}: { ${field.map((one) => `${one.name}?: ${typeOf(one, true)};`).join(" ")} };`,
);
const lines = [
  "declare namespace v1 {",
  ...answers,
  "interface Request {",
  ...requests,
  "}",
  "interface Calls {",
  ...calls,
  "}",
  "}",
];
console.log(lines.join("\n").replaceAll("Record<", "globalThis.Record<"));
