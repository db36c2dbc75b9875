// Takes a panel's data frames through @grafana/data, in the order that Grafana does: the transformations, then the field
// overrides, then the display processors. The package's folder is the argument. Each line of input is one request.

const { createRequire } = require("node:module");
const readline = require("node:readline");

const requireBesidePackage = createRequire(`${process.argv[2]}/`);
// The package expects a browser's `window`. This dependency would then also expect a `document`, so it is loaded first.
requireBesidePackage("react-use");
globalThis.window = { addEventListener() {} };
const grafana = require(process.argv[2]);
const { lastValueFrom } = requireBesidePackage("rxjs");

// Grafana's app fills the package's registries. Newer versions load a transformation by calling a function.
const transformers = new Map(Object.values(grafana.standardTransformers).map((each) => [each.id, each]));
grafana.standardTransformersRegistry.setInit(() =>
  [...transformers].map(([id, each]) => ({
    id,
    name: id,
    transformation: Object.assign(async () => each, { operator: each.operator, defaultOptions: each.defaultOptions }),
  })),
);

// The field options that the dashboards set. Any other is reported, so that it gets added here and checked.
const FIELD_OPTIONS = {
  unit: grafana.stringOverrideProcessor,
  noValue: grafana.stringOverrideProcessor,
  "custom.align": grafana.identityOverrideProcessor,
  "custom.axisLabel": grafana.stringOverrideProcessor,
  "custom.axisSoftMin": grafana.numberOverrideProcessor,
  "custom.fillOpacity": grafana.numberOverrideProcessor,
  "custom.gradientMode": grafana.identityOverrideProcessor,
  "custom.inspect": grafana.booleanOverrideProcessor,
  "custom.lineWidth": grafana.numberOverrideProcessor,
  "custom.pointSize": grafana.numberOverrideProcessor,
  "custom.showPoints": grafana.identityOverrideProcessor,
  "custom.spanNulls": grafana.identityOverrideProcessor,
};
const fieldConfigRegistry = new grafana.FieldConfigOptionsRegistry(() =>
  Object.entries(FIELD_OPTIONS).map(([id, process]) => ({
    id,
    name: id,
    path: id.replace("custom.", ""),
    isCustom: id.startsWith("custom."),
    settings: { expandTemplateVars: id === "custom.axisLabel" },
    shouldApply: () => true,
    process,
  })),
);
const theme = grafana.createTheme();

function makeFrame({ refId, fields }) {
  for (const field of fields.filter((each) => each.type === "number")) {
    field.values = field.values.map(Number);
  }
  return { refId, fields, length: fields[0]?.values.length ?? 0 };
}

function matchesAField(matcherConfig, frames) {
  const matches = grafana.getFieldMatcher(matcherConfig);
  return frames.some((frame) => frame.fields.some((field) => matches(field, frame, frames)));
}

// Grafana skips an unknown option, and an override that matches nothing, without a word.
function* findIgnoredSettings(panel, frames) {
  const { defaults = {}, overrides = [] } = panel.fieldConfig ?? {};
  const { custom = {}, ...standard } = defaults;
  const options = [
    ...Object.keys(standard),
    ...Object.keys(custom).map((name) => `custom.${name}`),
    ...overrides.flatMap((override) => override.properties.map(({ id }) => id)),
  ];
  for (const id of options) {
    if (!(id in FIELD_OPTIONS)) yield `the field option ${id} is not in FIELD_OPTIONS`;
  }
  for (const { matcher } of overrides) {
    if (!matchesAField(matcher, frames)) yield `the override for ${JSON.stringify(matcher)} matches no field`;
  }
}

// The panels themselves are only in Grafana's app. These are the conditions under which they draw no error.
function* findPanelErrors(panel, frames) {
  const isEmpty = frames.every((frame) => frame.length === 0);
  // The Trend panel looks for its x-field even in an empty frame. The others say "No data".
  if (panel.type === "trend" || (panel.type === "barchart" && !isEmpty)) {
    const [frame] = frames;
    const x = frame.fields.find((field) => grafana.getFieldDisplayName(field, frame, frames) === panel.options.xField);
    if (frames.length > 1) yield "the panel draws only one frame";
    if (!x) {
      yield `the x-field ${panel.options.xField} matches no field`;
    } else if (panel.type === "trend" && !x.values.every((value, row) => row === 0 || value > x.values[row - 1])) {
      yield "the x-field's values do not ascend";
    }
  }
}

async function show({ panel, frames, variables }) {
  const unknown = (panel.transformations ?? []).filter(({ id }) => !transformers.has(id));
  if (unknown.length > 0) {
    return { problems: unknown.map(({ id }) => `the package has no transformation ${id}`) };
  }
  const interpolate = (text) => text.replace(/\$(\w+)/g, (whole, name) => variables[name] ?? whole);
  const transformed = await lastValueFrom(
    grafana.transformDataFrame(panel.transformations ?? [], frames.map(makeFrame), { interpolate }),
  );
  const shown = grafana.applyFieldOverrides({
    data: transformed,
    fieldConfig: panel.fieldConfig ?? { defaults: {}, overrides: [] },
    fieldConfigRegistry,
    replaceVariables: interpolate,
    theme,
    timeZone: "utc",
  });
  const describe = (field, frame) => ({
    name: grafana.getFieldDisplayName(field, frame, shown),
    type: field.type,
    values: field.values, // JSON turns NaN into null, and the charts likewise draw nothing for it.
    texts: field.values.map((value) => grafana.formattedValueToString(field.display(value))),
    config: field.config,
  });
  return {
    frames: shown.map((frame) => frame.fields.map((field) => describe(field, frame))),
    problems: [...findIgnoredSettings(panel, shown), ...findPanelErrors(panel, shown)],
  };
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await show(JSON.parse(line))));
  }
}

main();
