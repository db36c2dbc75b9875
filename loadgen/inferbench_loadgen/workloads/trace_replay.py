"""Builds the conversations of a trace: its recorded text, or generated text with its lengths and shared prefixes."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

from inferbench_core.spec.scenario_spec import Scenario
from inferbench_loadgen.apis.codec import Prompt
from inferbench_loadgen.readers.prefix_sharing import prompt_texts
from inferbench_loadgen.readers.recorded import Recorded
from inferbench_loadgen.readers.rows import OnBytes
from inferbench_loadgen.readers.sessions import Call, find_waits
from inferbench_loadgen.readers.traces import TraceRequests, read_trace
from inferbench_loadgen.workloads.conversations import Conversations, from_user
from inferbench_loadgen.workloads.dataset import DEFAULT_OUTPUT_TOKENS, add_prefix, number_prefix
from inferbench_loadgen.workloads.text_generator import TextGenerator
from inferbench_loadgen.workloads.trace_admission import Admission
from inferbench_storage.remote_files import bad_data

MAX_REMEMBERED_COUNTS = 100_000


class Replay(NamedTuple):
    """A trace as one scenario sends it."""

    trace: TraceRequests
    reuse_prompts: bool

    @property
    def notes(self) -> list[str]:
        return self.trace.notes


def read_replay(scenario: Scenario, path: str, on_bytes: OnBytes | None = None) -> Replay:
    """Read a scenario's trace from `path`. Raise RunError if a row is bad, or if its classes do not fit the mix."""
    source, admission = scenario.workload.trace, Admission(scenario)
    assert source
    trace = read_trace(path, source, admission.admit, on_bytes)
    if admission.empty_classes:
        trace.close()
        hint = " ".join(["Remove it from mix, or check trace.classes and columns.class.", *trace.notes])
        raise bad_data(path, None, f"it has no request for the class {admission.empty_classes[0]!r}", hint)
    return Replay(trace, source.reuse_prompts)


def build_conversations(
    replay: Replay, text_generator: TextGenerator, seed: str, reuse_seed: str = ""
) -> Conversations:
    """Return the trace's conversations. Each repetition of the trace, and the warm-up, gets text of its own.

    With `reusePrompts`, recorded text is sent unchanged, or else always with the one prefix that `reuse_seed` gives.
    """
    reuse_prefix = number_prefix(reuse_seed) if reuse_seed else ""
    trace, count = replay.trace, len(replay.trace.arrival_ns)
    count_shared = _shared_token_counter(text_generator)

    def prompts(index: int) -> Sequence[Prompt]:
        lap, conversation = divmod(index if index >= 0 else ~index, count)
        lap_seed, numbers = f"{seed}/{lap if index >= 0 else ~lap}", trace.numbers(conversation)
        calls = [] if trace.calls is None else trace.calls[numbers.start : numbers.stop].tolist()
        waits = find_waits([Call(*call) for call in calls])
        generated = _GeneratedPrompts(text_generator, lap_seed, conversation)

        def prompt(turn: int) -> Prompt:
            request, cacheable = trace.request(numbers[turn]), trace.cacheable_size(numbers[turn])
            max_tokens = _max_tokens(request, text_generator)
            if request.has_text:
                cacheable = count_shared(request, cacheable)
                prefix = reuse_prefix if replay.reuse_prompts else number_prefix(lap_seed)
                built = _recorded_prompt(request, max_tokens, prefix)
            else:
                built = generated.build(request, numbers[turn], max_tokens)
            built = built._replace(model=request.model, class_name=request.class_name)
            if trace.knows_sharing and request.kind == "generation":
                built = built._replace(cacheable_tokens=cacheable)
            if not turn:
                return built._replace(has_history=len(numbers) > 1)
            return built._replace(has_history=True, after=waits[turn].after, pause_ns=waits[turn].pause_ns)

        return _LazyPrompts(prompt, range(len(numbers)))

    def turns(index: int) -> int:
        return len(trace.numbers((index if index >= 0 else ~index) % count))

    return Conversations(prompts, turns, trace.requests / count)


class _LazyPrompts(Sequence[Prompt]):
    """Builds each prompt when it is asked for. Those of one agent's session can add up to gigabytes."""

    def __init__(self, build: Callable[[int], Prompt], turns: range) -> None:
        self._build, self._turns = build, turns

    def __len__(self) -> int:
        return len(self._turns)

    @overload
    def __getitem__(self, index: int) -> Prompt: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Prompt]: ...
    def __getitem__(self, index: int | slice) -> Prompt | Sequence[Prompt]:
        if isinstance(index, slice):
            return _LazyPrompts(self._build, self._turns[index])
        return self._build(self._turns[index])


def _max_tokens(request: Recorded, text_generator: TextGenerator) -> int:
    if request.kind != "generation":
        return 0
    return request.output_tokens or (request.reply and text_generator.count(request.reply)) or DEFAULT_OUTPUT_TOKENS


def _recorded_prompt(request: Recorded, max_tokens: int, prefix: str) -> Prompt:
    """Return the recorded text. One prefix for a whole lap keeps what its requests share with each other."""
    if request.kind == "embeddings":
        return Prompt([], 0, inputs=[prefix + text for text in request.inputs or [Prompt(request.messages, 0).text]])
    if prefix:
        add_prefix(request.messages[0], prefix)
    return Prompt(request.messages, max_tokens, settings=request.settings, inputs=request.inputs)


class _GeneratedPrompts:
    """Generates the prompts of one conversation. A block's text follows from its id, if it has one."""

    def __init__(self, text_generator: TextGenerator, lap_seed: str, conversation: int) -> None:
        self._text, self._lap_seed, self._conversation = text_generator.text, lap_seed, conversation
        # An agent's prompt mostly repeats its last one. This holds the whole blocks of each agent's, with their ids.
        self._last: dict[tuple[object, ...], tuple[list[int], list[str]]] = {}

    def build(self, request: Recorded, number: int, max_tokens: int) -> Prompt:
        tokens, own_seed = request.input_tokens, f"{self._lap_seed}/{number}"
        assert tokens
        if request.kind != "embeddings":
            return Prompt(from_user(self._join_blocks(request, tokens, own_seed)), max_tokens, tokens)
        count = min(request.input_count, tokens)
        inputs = [self._text((tokens + place) // count, f"{own_seed}/{place}") for place in range(count)]
        return Prompt([], 0, tokens, inputs=inputs)

    def _join_blocks(self, request: Recorded, tokens: int, own_seed: str) -> str:
        size, ids = request.block_tokens, request.block_ids
        id_seed = f"{self._lap_seed}/session/{self._conversation}" if request.has_local_ids else self._lap_seed
        agent, whole_ids = (request.agent, request.model, *ids[:1]), ids[: tokens // size]
        last_ids, last_blocks = self._last.get(agent, ([], []))
        blocks = last_blocks[: sum(itertools.takewhile(bool, map(operator.eq, whole_ids, last_ids)))]
        for place in range(len(blocks), -(-tokens // size)):
            seed = f"{id_seed}/block/{ids[place]}" if place < len(ids) else f"{own_seed}/{place}"
            blocks.append(self._text(min(size, tokens - place * size), seed, continues=place > 0))
        self._last[agent] = whole_ids, blocks[: len(whole_ids)]
        return "".join(blocks)


def _shared_token_counter(text_generator: TextGenerator) -> Callable[[Recorded, int], int]:
    """Return a function that counts the tokens in the first characters of a request. It counts each message once."""
    counts: dict[int, int] = {}

    def count_shared(request: Recorded, characters: int) -> int:
        if len(counts) > MAX_REMEMBERED_COUNTS:
            counts.clear()
        tokens = 0
        for _, text in prompt_texts(request):
            if shared := text[:characters]:
                if hash(shared) not in counts:
                    counts[hash(shared)] = text_generator.count(shared)
                tokens, characters = tokens + counts[hash(shared)], characters - len(shared)
        return tokens

    return count_shared
