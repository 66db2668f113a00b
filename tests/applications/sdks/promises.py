"""What the gateway promises to every SDK. See tests/gateway/sdks.rs."""

import http.client
import json
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from answers import INPUT, TEXT, WORDS

GATEWAY = os.environ["GATEWAY"]
PATIENCE = 60
DAY = 86400
# More than any answer uses, so a reservation is never taken for a charge.
MAX_TOKENS = 5000
PROMPT = "What is the weather in Oslo?"
ENCODINGS = [{}, {"X-Gzip": "1"}]


class Promises:
    """A test case adds `connect`, `ask`, `words` and `assert_refusal`."""

    # What a stream's input counts as until the stream's end.
    early_input = INPUT

    def client(self, route="", headers=None, **options):
        """A client with counts of its own. `statuses` has its responses'."""
        self.customer, self.statuses = str(uuid.uuid4()), []
        headers = {"X-Customer": self.customer, **(headers or {})}
        hooks = {"response": [lambda it: self.statuses.append(it.status_code)]}
        # The tests reach only the gateway, whatever proxy the machine has.
        transport = {"event_hooks": hooks, "trust_env": False}
        client = self.connect(
            f"http://{GATEWAY}{route}", headers, transport, **options)
        self.addCleanup(client.close)
        return client

    def used(self):
        """By the limit in memory, and by the one in Redis."""
        with closing(http.client.HTTPConnection(GATEWAY)) as connection:
            connection.request(
                "GET", "/usage", headers={"X-Customer": self.customer})
            usage = json.load(connection.getresponse())
        self.assertNotIn("partial", usage)
        return [limit["used"] for limit in usage["limits"]]

    def assert_charged(self, least, most=None):
        """Waits, as the client may be done before the gateway has settled."""
        allowed = range(least, (most or least) + 1)
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            in_memory, in_redis = self.used()
            if in_memory == in_redis and in_memory in allowed:
                return
            time.sleep(0.02)
        self.fail(f"{self.used()} tokens are charged, not in {allowed}")

    def assert_retried(self, attempt):
        """A slow machine may find room at once, and then tries afresh."""
        for _ in range(5):
            attempt()
            if 429 in self.statuses:
                return self.assertEqual(self.statuses[-1], 200)
        self.fail("nothing was refused")

    def test_a_stream_that_the_client_aborts_is_charged(self):
        for headers in ENCODINGS:
            words = self.words(self.client("", {**headers, "X-Stall": "1"}))
            # These come while the stand-in holds back the rest.
            self.assertEqual([next(words) for _ in WORDS[:-1]], WORDS[:-1])
            self.assertGreater(min(self.used()), MAX_TOKENS)
            words.close()
            self.assert_charged(self.early_input + len(TEXT) // 4,
                                self.early_input + len(TEXT) // 2)

    def test_a_monthly_quota_is_reported_without_a_retry(self):
        # In a month's last minutes, a retry would be right.
        if (left := DAY - time.time() % DAY) < 180:
            if time.gmtime(time.time() + left + 1).tm_mday == 1:
                time.sleep(left + 1)
        client = self.client("/monthly")
        self.assertEqual(self.ask(client), TEXT)
        for call in [self.ask, lambda it: list(self.words(it))]:
            self.assert_refusal(
                lambda: call(client),
                r"^Too Many Requests: the limit `monthly` has no room for "
                r"more tokens\. Try again in \d+s\.$")
        self.assertEqual(self.statuses, [200, 429, 429])


class RetryPromises(Promises):
    """For the SDKs that retry by default."""

    def test_a_retry_succeeds_after_a_refusal_for_tokens(self):
        def attempt():
            client = self.client("/scarce")
            self.assertEqual([self.ask(client), self.ask(client)], [TEXT] * 2)

        self.assert_retried(attempt)
        self.assertEqual(self.statuses, [200, 429, 200])

    def test_a_retry_succeeds_after_a_refusal_for_concurrency(self):
        def attempt():
            client = self.client("/single")
            # Longer than the SDK's two retries would wait at a second each.
            slow = client.with_options(default_headers={"X-Seconds": "3"})
            self.assertEqual(list(self.words(slow)), WORDS)
            words = self.words(slow)
            next(words)
            self.statuses.clear()
            with ThreadPoolExecutor() as pool:
                rest = pool.submit(list, words)
                self.assertEqual(self.ask(client), TEXT)
            self.assertEqual(rest.result(), WORDS[1:])

        self.assert_retried(attempt)
