"""A scenario of the spec: what the requests contain, and how hard they drive the engine."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from inferbench_core import answers, lengths, locations
from inferbench_core.schema import Duration, DurationOrZero, Json, Rule, Section, at_most_one, matches, microseconds

MAX_CONCURRENCY = 16_384
MAX_REQUESTS = 10_000_000
NEEDLE_TOKENS = 48  # for the code, the question, and some text to hide the code in
FIXED_BODY_FIELDS = ("messages", "prompt", "stream", "n")

Share = Annotated[
    float,
    Rule("self >= 0.0 && self <= 1.0", lambda share: 0 <= share <= 1, "must be from 0 to 1: write 99% as 0.99"),
]
Repeats = Annotated[int, Field(ge=1, le=30)]
Name = Annotated[
    str,
    Field(max_length=63),
    matches("[a-z0-9]([-a-z0-9]*[a-z0-9])?", "must be lower-case letters, digits and dashes, such as long-prompts"),
]
Tokens = Annotated[
    Any,
    WithJsonSchema({"x-kubernetes-int-or-string": True, "maxLength": 32}),
    Rule(
        f"type(self) == int ? self >= 1 && self <= {lengths.MAX_TOKENS} : self.matches(r'^({lengths.PATTERN})$')",
        lengths.is_valid,
        f'must be a number from 1 to {lengths.MAX_TOKENS}, a rising range such as "64..512", or a mean and standard '
        'deviation such as "normal(550,150)" or "lognormal(550,150)"',
    ),
]
DataUrl = Annotated[
    str,
    Field(max_length=2048),
    matches(
        locations.DATA_PATTERN,
        "must be a path, pvc://claim/path, configmap://name/key, or a URL that starts with https://, s3:// or hf://",
    ),
]
Points = Field(min_length=1, max_length=32)
DISTINCT = Rule(
    "self.all(one, self.exists_one(other, other == one))",
    lambda values: len(set(values)) == len(values),
    "must not name a value twice: use repeats to measure a point again",
)


def _between(least: float, most: float) -> Rule:
    """Not the schema's own bounds: the API server cuts a fraction off them when the value is whole."""
    return Rule(
        f"self >= {least} && self <= {float(most)}",
        lambda value: least <= value <= most,
        f"must be from {least} to {most}",
    )


Rate = Annotated[float, _between(0.001, 100_000)]


class Slo(Section):
    ttft: Duration | None = None
    """The longest time to first token that a good request may have, its `queueMs` included."""
    tpot: Duration | None = None
    """The longest time per output token that a good request may have."""
    e2e: Duration | None = Field(None, alias="e2e")
    """The longest end-to-end latency that a good request may have, its `queueMs` included."""
    attainment: Share = 0.99
    """The share of all requests, failures included, that must be good for a point to meet the SLO."""
    rate: Annotated[float, _between(0.001, 10_000_000)] | None = None
    """The demand to size for, in requests a second. `status.capacity` says how many replicas it needs."""

    rules: ClassVar = [
        Rule(
            "!has(self.attainment) || self.attainment == 0.99 || has(self.ttft) || has(self.tpot) || has(self.e2e)",
            lambda slo: slo.attainment == 0.99 or slo.ttft or slo.tpot or slo.e2e,
            "attainment needs a limit beside it: add ttft, tpot or e2e",
        ),
        Rule(
            "!has(self.rate) || has(self.ttft) || has(self.tpot) || has(self.e2e)",
            lambda slo: not slo.rate or slo.ttft or slo.tpot or slo.e2e,
            "rate is the demand to serve within limits: add ttft, tpot or e2e",
        ),
    ]

    @property
    def limits(self) -> str:
        """The same text for the same limits, however they were written."""
        given = {"TTFT": self.ttft, "TPOT": self.tpot, "E2E": self.e2e}
        return ", ".join(f"{name} {microseconds(limit) / 1000:.12g} ms" for name, limit in given.items() if limit)

    @property
    def objective(self) -> str:
        """All that decides whether a point passes."""
        return f"{self.limits} for {self.attainment * 100:.10g}% of requests"


class Synthetic(Section):
    input_tokens: Tokens = 128
    """The exact length of each prompt, without the chat template: a number, `"64..512"`, `"normal(550,150)"` or
    `"lognormal(550,150)"`. With `turns`, the length of each new message."""
    output_tokens: Tokens = 128
    """The `max_tokens` of each request, written as `inputTokens` is."""
    shared_prefix_tokens: Annotated[int, Field(ge=0, le=lengths.MAX_TOKENS)] = 0
    """How many of the `inputTokens` are a prefix that the prompts of a group share."""
    prefix_groups: Annotated[int, Field(ge=1, le=100_000)] = 1
    """How many different prefixes there are. Prompts take them in rotation."""
    turns: Annotated[int, Field(ge=1, le=1000)] = 1
    """The requests in a conversation. Each carries the earlier messages and the model's own replies."""
    think_time: DurationOrZero = "0s"
    """The pause between a reply and the next turn."""
    needle: bool = False
    """Hide a code in each prompt and ask for it. Only an answer that contains it is good."""
    prompts: Annotated[int, Field(ge=1, le=MAX_REQUESTS)] | None = None
    """Send only this many different prompts, in rotation. Default: a fresh one for each request."""
    pool: Name | None = None
    """Points and scenarios that name one pool get the same prompts within a repeat."""
    keep_pool: bool = False
    """Every repeat gets the pool's same prompts, so that a later one may find them in a cache."""

    rules: ClassVar = [
        Rule(
            "!has(self.needle) || !self.needle || !has(self.turns) || self.turns == 1",
            lambda synthetic: not synthetic.needle or synthetic.turns == 1,
            "a needle is asked for in a single turn: remove needle or turns",
        ),
        Rule(
            "!has(self.prefixGroups) || self.prefixGroups == 1"
            " || has(self.sharedPrefixTokens) && self.sharedPrefixTokens > 0",
            lambda synthetic: synthetic.prefix_groups == 1 or synthetic.shared_prefix_tokens,
            "prefixGroups needs sharedPrefixTokens",
        ),
        Rule(
            "!has(self.keepPool) || !self.keepPool || has(self.pool)",
            lambda synthetic: not synthetic.keep_pool or synthetic.pool,
            "keepPool needs pool",
        ),
        Rule(
            "!has(self.thinkTime) || has(self.turns)",
            lambda synthetic: synthetic.think_time == "0s" or synthetic.turns > 1,
            "thinkTime is the pause between turns: add turns",
        ),
        Rule(
            None,
            lambda synthetic: lengths.parse(synthetic.input_tokens).first >= synthetic.least_input_tokens,
            f"inputTokens includes sharedPrefixTokens and must exceed it, by at least {NEEDLE_TOKENS} with a needle",
        ),
        Rule(
            None,
            lambda synthetic: synthetic.turns * max(lengths.parse(synthetic.input_tokens)[1:]) <= lengths.MAX_TOKENS,
            f"the last prompt holds every turn, so turns times inputTokens has a limit of {lengths.MAX_TOKENS}",
        ),
    ]

    @property
    def least_input_tokens(self) -> int:
        return self.shared_prefix_tokens + (NEEDLE_TOKENS if self.needle else 1)


class Dataset(Section):
    url: DataUrl
    """A path, `pvc://claim/path`, `configmap://name/key`, or an `https://`, `s3://` or `hf://` URL."""
    format: Literal["sharegpt", "openai", "jsonl", "csv", "parquet"]
    """`openai` reads rows of `messages` and batch files. The last three read a column of prompts."""
    column: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The column that holds the prompt. Default: `prompt`."""
    output_tokens: Tokens | None = None
    """The `max_tokens` of each request. Default: the row's own, else the length of its recorded reply, else 128."""
    multi_turn: bool = False
    """Send every turn of a conversation, with the model's own replies between them."""
    reuse_prompts: bool = False
    """Send a row again as it is, although a prefix cache may hold it. By default it gets a short fresh mark."""

    rules: ClassVar = [
        Rule(
            "!has(self.column) || !(self.format in ['sharegpt', 'openai'])",
            lambda dataset: not dataset.column or dataset.format not in ("sharegpt", "openai"),
            "column is for the formats jsonl, csv and parquet",
        ),
        Rule(
            "!has(self.multiTurn) || !self.multiTurn || self.format in ['sharegpt', 'openai']",
            lambda dataset: not dataset.multi_turn or dataset.format in ("sharegpt", "openai"),
            "multiTurn is for the formats sharegpt and openai",
        ),
    ]


class Trace(Section):
    url: DataUrl
    """Where the file is, written as a dataset's `url` is."""
    format: Literal["mooncake", "azure", "burstgpt"]
    """Whose format the file has."""


class Workload(Section):
    synthetic: Synthetic | None = None
    """Generated prompts. This is the default."""
    dataset: Dataset | None = None
    """Prompts from a file."""
    trace: Trace | None = None
    """Generated prompts with the lengths, arrival times and prefix sharing that a file records."""

    rules: ClassVar = [at_most_one("synthetic", "dataset", "trace")]

    @property
    def source(self) -> Dataset | Trace | None:
        return self.dataset or self.trace

    @property
    def has_turns(self) -> bool:
        return bool((self.synthetic and self.synthetic.turns > 1) or (self.dataset and self.dataset.multi_turn))


class Request(Section):
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    """The sampling temperature. It is always sent, because engines' own defaults differ."""
    ignore_eos: bool | None = None
    """Ask the engine to go on to `outputTokens`. Turn it off for a server that refuses `ignore_eos`. Default: `true`,
    unless `jsonSchema` or `extraBody` asks for JSON or a tool call. A dataset's row that does so never gets it."""
    stream: bool = True
    """Unstreamed replies have no TTFT, TPOT or ITL, and limits on them are held against the whole E2E."""
    timeout: Duration = "10m"
    """How long a request may take from sending to its end, and how long it may wait to be sent."""
    json_schema: Annotated[str, Field(max_length=65_536), AfterValidator(answers.check_schema)] | None = None
    """A JSON Schema, as JSON text. The engine is asked to follow it, and only an answer that does is good."""
    extra_body: (
        Annotated[
            Json,
            Rule(
                None,
                lambda body: body.keys().isdisjoint(FIXED_BODY_FIELDS),
                f"must not set {', '.join(FIXED_BODY_FIELDS)}: the workload and request.stream decide them",
            ),
        ]
        | None
    ) = None
    """More fields for each request's body, such as `tools` or `reasoning_effort`. They have the last word."""


_SEARCH_MIN = "(has(self.min) ? double(self.min) : 1.0)"
_SEARCH_MAX = "(has(self.max) ? double(self.max) : 200.0)"


class Search(Section):
    over: Literal["rate", "concurrency"] = "rate"
    """The kind of load to vary."""
    min: Rate = 1
    """The lowest load to try."""
    max: Rate = 200
    """The highest load to try."""
    precision: Annotated[float, _between(0.01, 0.5)] = 0.05
    """How close the answer should be, as a share of it. Halving it takes one more measurement."""

    rules: ClassVar = [
        Rule(
            f"{_SEARCH_MIN} < {_SEARCH_MAX}",
            lambda search: search.min < search.max,
            "min must be below max; they default to 1 and 200",
        ),
        Rule(
            f"!has(self.over) || self.over == 'rate' || [{_SEARCH_MIN}, {_SEARCH_MAX}]"
            f".all(end, end == double(int(end)) && end <= {MAX_CONCURRENCY}.0)",
            lambda search: (
                search.over == "rate"
                or all(end % 1 == 0 and end <= MAX_CONCURRENCY for end in (search.min, search.max))
            ),
            f"over concurrency, min and max must be whole numbers up to {MAX_CONCURRENCY}",
        ),
    ]


def _searches_concurrency(load: str) -> str:
    return f"(has({load}.search) && has({load}.search.over) && {load}.search.over == 'concurrency')"


def _has_rate(load: str) -> str:
    return f"(has({load}.rate) || has({load}.search) && !{_searches_concurrency(load)})"


class Load(Section):
    concurrency: Annotated[list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]], Points, DISTINCT] | None = None
    """A closed loop, with a point for each value: that many clients, each sending its next request when the last one
    ends. Default: `[1, 4, 16, 64]`, unless there is a `rate`, a `search`, a `speed` or a trace."""
    rate: Annotated[list[Rate], Points, DISTINCT] | None = None
    """An open loop, with a point for each value: that many requests a second, however slowly they are answered."""
    search: Search | None = None
    """Finds the highest rate or concurrency that meets the SLO. New limits or a new attainment measure it again."""
    speed: Annotated[list[Rate], Points, DISTINCT] | None = None
    """An open loop, with a point for each value: the trace's own arrival times, that many times as fast. Default for
    a trace: `[1]`."""
    arrivals: Literal["poisson", "constant", "gamma"] | None = None
    """How the gaps between arrivals vary at a `rate`. Default: `poisson`, or `gamma` if there is a `burstiness`."""
    burstiness: Annotated[float, _between(0.01, 100)] | None = None
    """The shape of `gamma` arrivals: 1 is Poisson, less is burstier, and more is steadier."""
    max_in_flight: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] | None = None
    """In an open loop, a request waits while this many are in flight. The wait shows in `queueMs`."""
    duration: Duration | None = None
    """How long each point is measured, after the warm-up. Default: `30s`, unless `requests` is given. At a `speed`
    with neither, the trace is sent once and whole."""
    requests: Annotated[int, Field(ge=1, le=MAX_REQUESTS)] | None = None
    """How many requests each repeat of a point sends, over all pods. Equal to the concurrency, it is one burst."""
    warmup: DurationOrZero | None = None
    """Unmeasured load before each point. Default: a quarter of `duration`, at most `30s`, and at a `rate` also one
    conversation's `thinkTime`s; none without a `duration`."""
    max_error_rate: Share = 0.2
    """Above this share of failures a point does not count, and from 50 requests on it stops."""

    rules: ClassVar = [
        at_most_one("concurrency", "rate", "search", "speed"),
        at_most_one("duration", "requests"),
        Rule(
            "!has(self.requests) || !has(self.concurrency) || self.concurrency.all(c, c <= self.requests)",
            lambda load: not load.requests or max(load.concurrency or [1]) <= load.requests,
            "requests must be at least the highest concurrency, or that load is never reached",
        ),
        Rule(
            f"!has(self.requests) || !{_searches_concurrency('self')}"
            " || (has(self.search.max) ? double(self.search.max) : 200.0) <= double(self.requests)",
            lambda load: not (load.requests and load.search) or load.has_rate or load.search.max <= load.requests,
            "requests must be at least search.max, or that concurrency is never reached",
        ),
        Rule(
            f"{_has_rate('self')} || !(has(self.arrivals) || has(self.burstiness))",
            lambda load: load.has_rate or not (load.arrivals or load.burstiness),
            "arrivals and burstiness shape a rate: add rate, or search over it",
        ),
        Rule(
            "!has(self.arrivals) || (self.arrivals == 'gamma') == has(self.burstiness)",
            lambda load: not load.arrivals or (load.arrivals == "gamma") == bool(load.burstiness),
            "arrivals: gamma and burstiness go together",
        ),
    ]

    @property
    def has_rate(self) -> bool:
        return bool(self.rate or (self.search and self.search.over == "rate"))


DEFAULT_CONCURRENCY = [1, 4, 16, 64]
_HAS_TRACE = "(has(self.workload) && has(self.workload.trace))"


class Scenario(Section):
    name: Name
    """The scenario's name in results and metrics."""
    api: Literal["chat", "completions"] = "chat"
    """Which OpenAI API to call."""
    workload: Workload = Workload()
    """What the requests contain."""
    request: Request = Request()
    """Settings of each request."""
    load: Load = Load()
    """How hard and how long to drive the engine."""
    slo: Slo | None = None
    """Replaces the benchmark's `slo` whole; `{}` opts out."""
    repeats: Repeats | None = None
    """Replaces the benchmark's `repeats`."""

    rules: ClassVar = [
        Rule(
            f"!has(self.load) || !has(self.load.speed) || {_HAS_TRACE}",
            lambda scenario: not scenario.load.speed or scenario.workload.trace,
            "load.speed scales a trace's arrival times: add workload.trace, or use load.rate",
        ),
        Rule(
            f"!has(self.load) || !has(self.load.maxInFlight) || {_has_rate('self.load')}"
            f" || {_HAS_TRACE} && !has(self.load.concurrency) && !has(self.load.search)",
            lambda scenario: not (scenario.load.max_in_flight and scenario.concurrency),
            "load.maxInFlight bounds an open loop: add load.rate, or remove it",
        ),
        Rule(
            "!has(self.load) || !has(self.load.requests) || has(self.load.concurrency) || has(self.load.rate)"
            f" || has(self.load.search) || {_HAS_TRACE} || self.load.requests >= {DEFAULT_CONCURRENCY[-1]}",
            lambda scenario: max(scenario.concurrency or [1]) <= (scenario.load.requests or MAX_REQUESTS),
            f"load.requests must be at least the highest concurrency, which is {DEFAULT_CONCURRENCY[-1]} by default",
        ),
        Rule(
            None,
            lambda scenario: (
                max(scenario.concurrency or [1]) * (scenario.workload.synthetic or Synthetic()).turns
                <= (scenario.load.requests or float("inf"))
            ),
            "load.requests counts every turn, so it must be at least turns times the highest concurrency",
        ),
        Rule(
            None,
            lambda scenario: scenario.api == "chat" or not scenario.workload.has_turns,
            "a conversation of several turns needs api: chat",
        ),
    ]

    @property
    def concurrency(self) -> list[int] | None:
        """None for an open loop. Of a search, its ends."""
        if (search := self.load.search) and search.over == "concurrency":
            return [int(search.min), int(search.max)]
        is_open = self.load.has_rate or self.workload.trace
        return self.load.concurrency or (None if is_open else DEFAULT_CONCURRENCY)

    @property
    def checks_answers(self) -> bool:
        return bool(self.request.json_schema or (self.workload.synthetic and self.workload.synthetic.needle))
