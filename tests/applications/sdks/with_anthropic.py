"""Anthropic's SDK as the gateway's client."""

import unittest
from datetime import datetime

import anthropic

from answers import ARGUMENTS, CACHE_READ, CACHE_WRITTEN, INPUT, TEXT, THOUGHT
from promises import ENCODINGS, MAX_TOKENS, PATIENCE, PROMPT, RetryPromises

QUESTION = {"model": "m", "messages": [{"role": "user", "content": PROMPT}]}
MESSAGE = {**QUESTION, "max_tokens": MAX_TOKENS}


def total(usage):
    return (usage.input_tokens + usage.cache_creation_input_tokens
            + usage.cache_read_input_tokens + usage.output_tokens)


def streamed(resource, **request):
    with resource.stream(**request) as stream:
        return stream.get_final_message()


def whole(resource, **request):
    return resource.create(**request)


class Anthropic(RetryPromises, unittest.TestCase):
    early_input = INPUT + CACHE_WRITTEN + CACHE_READ

    def connect(self, url, headers, transport):
        return anthropic.Anthropic(
            base_url=url, api_key="key", default_headers=headers,
            timeout=PATIENCE, _strict_response_validation=True,
            http_client=anthropic.DefaultHttpxClient(**transport))

    def ask(self, client):
        return client.messages.create(**MESSAGE).content[0].text

    def words(self, client):
        with client.messages.stream(**MESSAGE) as stream:
            yield from stream.text_stream

    def assert_refusal(self, call, message):
        with self.assertRaises(anthropic.RateLimitError) as caught:
            call()
        self.assertEqual(caught.exception.type, "rate_limit_error")
        self.assertRegex(caught.exception.body["error"]["message"], message)

    def test_cached_tokens_thinking_and_tools_are_charged_as_stated(self):
        tools = [{"name": "weather", "input_schema": {"type": "object"}}]
        thinking = {"type": "enabled", "budget_tokens": 1024}
        for headers in ENCODINGS:
            for call in [whole, streamed]:
                message = call(self.client("", headers).messages, **MESSAGE,
                               tools=tools, thinking=thinking)
                thought, text, tool = message.content
                self.assertEqual([thought.thinking, text.text, tool.input],
                                 [THOUGHT, TEXT, ARGUMENTS])
                self.assert_charged(total(message.usage))

    def test_compaction_is_charged_though_the_top_figures_leave_it_out(self):
        edits = {"edits": [{"type": "compact_20260112"}]}
        for call in [whole, streamed]:
            usage = call(self.client().beta.messages, **MESSAGE,
                         context_management=edits).usage
            self.assert_charged(sum(map(total, usage.iterations)))

    def test_counting_tokens_is_free(self):
        count = self.client().messages.count_tokens(**QUESTION)
        self.assertEqual(count.input_tokens, INPUT)
        self.assert_charged(0)

    def test_the_headers_are_about_the_client(self):
        messages = self.client("/monthly").messages
        headers = messages.with_raw_response.create(**MESSAGE).headers
        self.assertEqual(headers["anthropic-ratelimit-tokens-limit"], "1000")
        reset = headers["anthropic-ratelimit-tokens-reset"]
        self.assertEqual(datetime.strptime(reset, "%Y-%m-%dT%H:%M:%SZ").day, 1)


unittest.main(warnings="ignore")
