"""What each API answers: a whole document, or the events of a stream.

Each stream is an iterator of documents. The stated usage is far from any
estimate of the text, so a test can tell which of the two was charged.
"""

import json

WORDS = ["This ", "says ", '"usage": ', '{"total_tokens": 1}', " ✓\n\n"] * 8
TEXT = "".join(WORDS)
THOUGHT = "The weather needs a tool."
ARGUMENTS = {"city": "Oslo", "usage": {"total_tokens": 90000}}
DONE = "[DONE]"

INPUT, OUTPUT, THINKING = 411, 203, 57
CACHE_WRITTEN, CACHE_READ, COMPACTION = 31, 101, 1500

OPENAI_USAGE = {
    "prompt_tokens": INPUT,
    "completion_tokens": OUTPUT,
    "total_tokens": INPUT + OUTPUT,
    "prompt_tokens_details": {"cached_tokens": CACHE_READ},
    "completion_tokens_details": {"reasoning_tokens": THINKING},
}


def argument_pieces():
    text = json.dumps(ARGUMENTS)
    return [text[at:at + 7] for at in range(0, len(text), 7)]


def openai_document(kind, choices, **more):
    return {"id": "c1", "object": kind, "created": 1, "model": "m",
            "choices": choices, **more}


def openai_stream(request, kind, choices):
    is_asked = request.get("stream_options", {}).get("include_usage")
    for choice in choices:
        more = {"usage": None} if is_asked else {}
        yield openai_document(kind, [{"index": 0, **choice}], **more)
    if is_asked:
        yield openai_document(kind, [], usage=OPENAI_USAGE)
    yield DONE


def chat(request):
    call = {"id": "t1", "type": "function"}
    reason = "tool_calls" if "tools" in request else "stop"
    if not request.get("stream"):
        message = {"role": "assistant", "content": TEXT}
        if "tools" in request:
            function = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}
            message["tool_calls"] = [{**call, "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return openai_document("chat.completion", [choice], usage=OPENAI_USAGE)

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in WORDS]
    if "tools" in request:
        calls = [{**call, "function": {"name": "weather", "arguments": ""}}]
        calls += [{"function": {"arguments": it}} for it in argument_pieces()]
        deltas += [{"tool_calls": [{"index": 0, **it}]} for it in calls]
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": reason})
    return openai_stream(request, "chat.completion.chunk", choices)


def completions(request):
    if not request.get("stream"):
        choice = {"index": 0, "text": TEXT, "finish_reason": "stop"}
        return openai_document("text_completion", [choice], usage=OPENAI_USAGE)
    choices = [{"text": word, "finish_reason": None} for word in WORDS]
    choices.append({"text": "", "finish_reason": "stop"})
    return openai_stream(request, "text_completion", choices)


def embeddings(request):
    """Too long for the gateway to read in one piece, and the usage is last."""
    data = [{"object": "embedding", "index": at, "embedding": [0.0125] * 1536}
            for at in range(len(request["input"]))]
    return {"object": "list", "data": data, "model": "m",
            "usage": {"prompt_tokens": INPUT, "total_tokens": INPUT}}


def responses(request):
    part = {"type": "output_text", "text": TEXT, "annotations": []}
    item = {"type": "message", "id": "m1", "role": "assistant",
            "status": "completed", "content": [part]}
    usage = {
        "input_tokens": INPUT,
        "input_tokens_details": {
            "cached_tokens": CACHE_READ, "cache_write_tokens": CACHE_WRITTEN},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": THINKING},
        "total_tokens": INPUT + OUTPUT,
    }
    is_cut = request.get("max_output_tokens") == OUTPUT
    status = "incomplete" if is_cut else "completed"
    whole = {"id": "r1", "object": "response", "created_at": 1, "model": "m",
             "status": status, "error": None, "output": [item],
             "parallel_tool_calls": True, "tool_choice": "auto", "tools": [],
             "usage": usage}
    if not request.get("stream"):
        return whole

    begun = {**whole, "status": "in_progress", "output": [], "usage": None}
    empty_item = {**item, "status": "in_progress", "content": []}
    in_part = {"item_id": "m1", "output_index": 0, "content_index": 0}
    in_text = {**in_part, "logprobs": []}
    events = [
        ("created", {"response": begun}),
        ("in_progress", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": empty_item}),
        ("content_part.added", {**in_part, "part": {**part, "text": ""}}),
        *[("output_text.delta", {**in_text, "delta": it}) for it in WORDS],
        ("output_text.done", {**in_text, "text": TEXT}),
        ("content_part.done", {**in_part, "part": part}),
        ("output_item.done", {"output_index": 0, "item": item}),
        (status, {"response": whole}),
    ]
    return ({"type": f"response.{kind}", "sequence_number": at, **fields}
            for at, (kind, fields) in enumerate(events))


def anthropic_blocks(request):
    """Each is the whole block, its empty start, and its deltas."""
    if "thinking" in request:
        yield ({"type": "thinking", "thinking": THOUGHT, "signature": "c2ln"},
               {"thinking": "", "signature": ""},
               [{"type": "thinking_delta", "thinking": THOUGHT},
                {"type": "signature_delta", "signature": "c2ln"}])
    yield ({"type": "text", "text": TEXT},
           {"text": ""},
           [{"type": "text_delta", "text": word} for word in WORDS])
    if "tools" in request:
        yield ({"type": "tool_use", "id": "t1", "name": "weather",
                "input": ARGUMENTS},
               {"input": {}},
               [{"type": "input_json_delta", "partial_json": piece}
                for piece in argument_pieces()])


def messages(request):
    counts = {"input_tokens": INPUT, "output_tokens": OUTPUT,
              "cache_creation_input_tokens": CACHE_WRITTEN,
              "cache_read_input_tokens": CACHE_READ}
    lifetimes = {"ephemeral_5m_input_tokens": CACHE_WRITTEN,
                 "ephemeral_1h_input_tokens": 0}
    usage = {**counts, "output_tokens_details": {"thinking_tokens": THINKING}}
    if "context_management" in request:
        compaction = {"type": "compaction", "input_tokens": COMPACTION}
        usage["iterations"] = [
            {**counts, **compaction}, {**counts, "type": "message"}]
    blocks = list(anthropic_blocks(request))
    stop = {"stop_reason": "tool_use" if "tools" in request else "end_turn",
            "stop_sequence": None}
    whole = {"id": "m1", "type": "message", "role": "assistant", "model": "m",
             "content": [block for block, _, _ in blocks], **stop,
             "usage": {**usage, "cache_creation": lifetimes}}
    if not request.get("stream"):
        return whole

    so_far = {**counts, "cache_creation": lifetimes, "output_tokens": 1}
    begun = {**whole, "content": [], "stop_reason": None, "usage": so_far}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, (block, empty, deltas) in enumerate(blocks):
        steps = [("start", {"content_block": {**block, **empty}}),
                 *[("delta", {"delta": delta}) for delta in deltas],
                 ("stop", {})]
        events += [{"type": f"content_block_{kind}", "index": index, **fields}
                   for kind, fields in steps]
    events.append({"type": "message_delta", "delta": stop, "usage": usage})
    return iter([*events, {"type": "message_stop"}])


def gemini_document(text, is_last):
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}}
    usage = {"promptTokenCount": INPUT, "totalTokenCount": INPUT}
    if is_last:
        candidate["finishReason"] = "STOP"
        usage.update(candidatesTokenCount=OUTPUT, thoughtsTokenCount=THINKING,
                     totalTokenCount=INPUT + OUTPUT + THINKING)
    return {"candidates": [candidate], "usageMetadata": usage,
            "modelVersion": "m", "responseId": "r1"}


def gemini_stream(_request):
    for at, word in enumerate(WORDS, 1):
        yield gemini_document(word, is_last=at == len(WORDS))


def interactions(request):
    usage = {"total_input_tokens": INPUT, "total_output_tokens": OUTPUT,
             "total_thought_tokens": THINKING,
             "total_tokens": INPUT + OUTPUT + THINKING}
    begun = {"id": "i1", "model": "m", "status": "in_progress"}
    ended = {**begun, "status": "completed", "usage": usage}
    step = {"type": "model_output"}
    if not request.get("stream"):
        content = [{"type": "text", "text": TEXT}]
        return {**ended, "steps": [{**step, "content": content}]}
    events = [
        ("interaction.created", {"interaction": begun}),
        ("step.start", {"index": 0, "step": step}),
        *[("step.delta", {"index": 0, "delta": {"type": "text", "text": word}})
          for word in WORDS],
        ("step.stop", {"index": 0}),
        ("interaction.completed", {"interaction": ended}),
    ]
    return iter([*({**it, "event_type": kind} for kind, it in events), DONE])


BY_PATH = {
    "/v1/chat/completions": chat,
    "/v1/completions": completions,
    "/v1/embeddings": embeddings,
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/messages/count_tokens": lambda _: {"input_tokens": INPUT},
    "/v1/models/m:generateContent": lambda _: gemini_document(TEXT, True),
    "/v1/models/m:streamGenerateContent": gemini_stream,
    "/v1/models/m:countTokens": lambda _: {"totalTokens": INPUT},
    "/v1/interactions": interactions,
}
