"""Google's SDK as the gateway's client."""

import unittest
from contextlib import closing

from google import genai

from answers import INPUT, TEXT
from promises import ENCODINGS, MAX_TOKENS, PATIENCE, PROMPT, Promises

QUESTION = {"model": "m", "contents": PROMPT}
CONTENT = {**QUESTION, "config": {"max_output_tokens": MAX_TOKENS}}
INTERACTION = {"model": "m", "input": PROMPT,
               "generation_config": {"max_output_tokens": MAX_TOKENS}}


class Gemini(Promises, unittest.TestCase):
    def connect(self, url, headers, transport, **options):
        return genai.Client(vertexai=False, api_key="key", http_options={
            "base_url": url, "api_version": "v1", "headers": headers,
            "timeout": PATIENCE * 1000, "client_args": transport, **options})

    def ask(self, client):
        return client.models.generate_content(**CONTENT).text

    def words(self, client):
        with closing(client.models.generate_content_stream(**CONTENT)) as it:
            yield from (chunk.text for chunk in it)

    def assert_refusal(self, call, message):
        with self.assertRaises(genai.errors.ClientError) as caught:
            call()
        self.assertEqual(caught.exception.code, 429)
        self.assertEqual(caught.exception.status, "RESOURCE_EXHAUSTED")
        self.assertRegex(caught.exception.message, message)

    def test_content_is_charged_as_stated(self):
        calls = [lambda models: [models.generate_content(**CONTENT)],
                 lambda models: models.generate_content_stream(**CONTENT)]
        for headers in ENCODINGS:
            for call in calls:
                chunks = list(call(self.client("", headers).models))
                self.assertEqual("".join(it.text for it in chunks), TEXT)
                usage = chunks[-1].usage_metadata
                self.assert_charged(usage.total_token_count)

    def test_interactions_are_charged_as_stated(self):
        for headers in ENCODINGS:
            whole = self.client("", headers).interactions.create(**INTERACTION)
            self.assert_charged(whole.usage.total_tokens)
            *_, last = self.client("", headers).interactions.create(
                **INTERACTION, stream=True)
            usage = last.interaction.usage
            self.assert_charged(usage.total_tokens)

    def test_counting_tokens_is_free(self):
        count = self.client().models.count_tokens(**QUESTION)
        self.assertEqual(count.total_tokens, INPUT)
        self.assert_charged(0)

    def test_a_retry_succeeds_once_retries_are_turned_on(self):
        def attempt():
            client = self.client("/scarce", retry_options={"attempts": 5})
            self.assertEqual([self.ask(client), self.ask(client)], [TEXT] * 2)

        self.assert_retried(attempt)


unittest.main(warnings="ignore")
