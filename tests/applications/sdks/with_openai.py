"""OpenAI's SDK as the gateway's client."""

import json
import unittest

import openai

from answers import ARGUMENTS, INPUT, OUTPUT, TEXT
from promises import ENCODINGS, MAX_TOKENS, PATIENCE, PROMPT, RetryPromises

CHAT = {"model": "m", "max_completion_tokens": MAX_TOKENS,
        "messages": [{"role": "user", "content": PROMPT}]}
COMPLETION = {"model": "m", "max_tokens": MAX_TOKENS, "prompt": PROMPT}
RESPONSE = {"model": "m", "max_output_tokens": MAX_TOKENS, "input": PROMPT}
TOOLS = [{"type": "function", "function": {"name": "weather"}}]


class OpenAi(RetryPromises, unittest.TestCase):
    early_input = len(json.dumps(CHAT)) // 4

    def connect(self, url, headers, transport, is_strict=True):
        return openai.OpenAI(
            base_url=f"{url}/v1", api_key="key", default_headers=headers,
            timeout=PATIENCE, _strict_response_validation=is_strict,
            http_client=openai.DefaultHttpxClient(**transport))

    def ask(self, client):
        answer = client.chat.completions.create(**CHAT)
        return answer.choices[0].message.content

    def words(self, client):
        with client.chat.completions.create(**CHAT, stream=True) as stream:
            yield from filter(
                None, (chunk.choices[0].delta.content for chunk in stream))

    def assert_refusal(self, call, message):
        with self.assertRaises(openai.RateLimitError) as caught:
            call()
        self.assertEqual(caught.exception.code, "rate_limit_exceeded")
        self.assertRegex(caught.exception.body["message"], message)

    def test_whole_answers_are_charged_as_stated(self):
        calls = [
            lambda it: it.chat.completions.create(**CHAT, tools=TOOLS),
            lambda it: it.completions.create(**COMPLETION),
            lambda it: it.responses.create(**RESPONSE),
            lambda it: it.embeddings.create(
                model="m", input=[PROMPT] * 8, encoding_format="float"),
        ]
        for headers in ENCODINGS:
            for call in calls:
                usage = call(self.client("", headers)).usage
                self.assert_charged(usage.total_tokens)

    def test_only_a_client_that_asks_gets_the_usage_chunk(self):
        options = [openai.omit, {"include_usage": False},
                   {"include_obfuscation": False}, {"include_usage": True}]
        for headers in ENCODINGS:
            for option in options:
                stream = {"stream": True, "stream_options": option}
                client = self.client("", headers)
                self.assert_chunks(
                    client.chat.completions.create(**CHAT, **stream),
                    lambda choice: choice.delta.content or "", option)
                # The SDK's type has no null `finish_reason`, as streams do.
                client = self.client("", headers, is_strict=False)
                self.assert_chunks(
                    client.completions.create(**COMPLETION, **stream),
                    lambda choice: choice.text, option)

    def assert_chunks(self, stream, text_of, option):
        chunks = list(stream)
        if option == {"include_usage": True}:
            last = chunks.pop()
            self.assertEqual(last.choices, [])
            self.assertEqual(last.usage.total_tokens, INPUT + OUTPUT)
        self.assertTrue(all(it.choices and not it.usage for it in chunks))
        self.assertEqual("".join(text_of(c.choices[0]) for c in chunks), TEXT)
        self.assert_charged(INPUT + OUTPUT)

    def test_a_streamed_tool_call_arrives_whole(self):
        chat = self.client().chat.completions
        with chat.stream(**CHAT, tools=TOOLS) as stream:
            [choice] = stream.get_final_completion().choices
        [call] = choice.message.tool_calls
        self.assertEqual(json.loads(call.function.arguments), ARGUMENTS)
        self.assert_charged(INPUT + OUTPUT)

    def test_a_streamed_response_is_charged_as_stated(self):
        ends = [(MAX_TOKENS, "completed"), (OUTPUT, "incomplete")]
        for headers in ENCODINGS:
            for most, end in ends:
                request = {**RESPONSE, "max_output_tokens": most}
                *_, last = self.client("", headers).responses.create(
                    **request, stream=True)
                self.assertEqual(last.type, f"response.{end}")
                self.assertEqual(last.response.output_text, TEXT)
                self.assert_charged(last.response.usage.total_tokens)

    def test_the_headers_are_about_the_client(self):
        chat = self.client("/monthly").chat.completions
        headers = chat.with_raw_response.create(**CHAT).headers
        self.assertEqual(headers["x-ratelimit-limit-tokens"], "1000")
        self.assertRegex(headers["x-ratelimit-reset-tokens"], r"^(\d+[hms])+$")


unittest.main(warnings="ignore")
