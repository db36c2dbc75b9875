"""When a closed loop sends, and when it is over. It is given the time, and reads no clock."""

from inferbench_loadgen.wire import Drive, Stage, Window

MIN_REQUESTS_TO_STOP = 50
WARMUP_FAILURE_PAUSE_NS = 100_000_000


class ClosedLoop:
    def __init__(self, drive: Drive, start_ns: int) -> None:
        self.drive = drive
        self.start_ns = start_ns
        self.warm_ns = start_ns + drive.warmup_ns
        self.window = Window(self.warm_ns, self.warm_ns + drive.duration_ns) if drive.duration_ns else Window()
        self.in_flight: dict[Stage, int] = {"warm-up": 0, "measured": 0, "cool-down": 0}
        self.begun = self.ended = self.failed = 0  # measured requests only
        self.stopped_early = False

    def first_due_ns(self, client: int) -> int:
        """Staggered over the warm-up, so that clients do not move in lockstep."""
        return self.start_ns + self.drive.warmup_ns * client // self.drive.concurrency

    def next_stage(self, now_ns: int) -> Stage | None:
        """What a free client sends now; None means nothing, or nothing yet."""
        if self.stopped_early:
            return None
        if now_ns < self.warm_ns:
            return "warm-up"
        if self.drive.requests:
            return "measured" if self.begun < self.drive.requests and not self.in_flight["warm-up"] else None
        if self.window.end_ns and now_ns < self.window.end_ns:
            return "measured"
        # Without this load, the window's last requests would finish on an emptier engine.
        return "cool-down" if self.in_flight["warm-up"] or self.in_flight["measured"] else None

    def begin(self, stage: Stage) -> None:
        self.in_flight[stage] += 1
        self.begun += stage == "measured"

    def sent(self, stage: Stage, sent_ns: int) -> None:
        if stage == "measured" and self.window.start_ns is None:
            self.window.start_ns = sent_ns

    def end(self, stage: Stage, failed: bool, end_ns: int) -> int:
        """Returns when that client is due again."""
        self.in_flight[stage] -= 1
        if stage == "measured":
            self.ended += 1
            self.failed += failed
            if self.ended >= MIN_REQUESTS_TO_STOP and self.failed > self.drive.max_error_rate * self.ended:
                self.stop(end_ns)
        return end_ns + WARMUP_FAILURE_PAUSE_NS if failed and stage != "measured" else end_ns

    def stop(self, now_ns: int) -> None:
        """Sends nothing more. Requests in flight still run to their end."""
        if self.stopped_early or self._all_begun(now_ns):
            return
        self.stopped_early = True
        if self.window.end_ns:
            self.window.end_ns = now_ns

    def is_over(self, now_ns: int) -> bool:
        """No request is cut off, so the engine is idle when the next point starts."""
        return (self.stopped_early or self._all_begun(now_ns)) and not any(self.in_flight.values())

    def _all_begun(self, now_ns: int) -> bool:
        return now_ns >= self.window.end_ns if self.window.end_ns else self.begun == self.drive.requests
