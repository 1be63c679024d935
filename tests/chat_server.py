"""An OpenAI-compatible server on loopback, and the replies that it can give."""

import json
import re
import zlib

from tests.web_server import Response, WebServer


def says(content, finish_reason="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish_reason}
    return Response({"choices": [choice], "usage": {"prompt_tokens": 300, "completion_tokens": 7}})


def error(status, headers=(), **fields):
    return Response({"error": fields}, status, headers)


def score_of(article):
    """Returns the number that ends an article, or else a number made from a hash of its text."""
    number = re.search(r"\d+$", article)
    return int(number[0]) if number else zlib.crc32(article.encode()) % 101


def judge(request):
    items = re.findall(r'<news(?: id="(\d+)")?>\n.*\n(.*)\n</news>', request.prompt)
    if items and items[0][0]:
        return says(json.dumps({"scores": {number: score_of(text) for number, text in items}}))
    return says(json.dumps({"score": score_of(items[0][1] if items else "70")}))


class ChatServer(WebServer):
    def __init__(self):
        super().__init__(judge, "/v1")
        self.key_variable = f"SWM_API_KEY_127_0_0_1_{self.server_port}"


def weigher(request):
    """Plays an `llm:` model. Only good news (to 0.7) and bad news (to 0.2) move the price."""
    last = float(re.search(r"Prices up to .* (\S+)\n", request.prompt)[1])
    views = {"good": (0.7, 60), "bad": (0.2, 20)}
    items = {}
    for number, text in re.findall(r'<news id="(\d+)">\n.*\n(\w+)', request.prompt):
        price, weight = views.get(text.lower(), (last, 0))
        items[number] = {"reason": f"It is {text.lower()}.", "price": price, "weight": weight}
    return says(json.dumps({"items": items, "none": 40} if items else {"price": last}))


def lm_studio(respond):
    """Plays LM Studio with Qwen, which takes a reply under a schema for the model's thinking."""

    def reply(request):
        answer = respond(request).body["choices"][0]["message"]["content"]
        if "response_format" in request.body:
            return says("", reasoning_content=answer)
        if request.body["max_tokens"] < 1000:  # It thinks, whatever it is told.
            return says("", "length", reasoning_content="Let me see")
        return says(answer, reasoning_content="Let me see.")

    return reply


def dashscope(respond):
    """Plays DashScope's Qwen3, which thinks by default, and may do so only in a streamed reply."""
    message = "parameter.enable_thinking must be set to false for non-streaming calls"
    return lambda request: (
        respond(request)
        if request.body.get("enable_thinking") is False
        else error(400, code="invalid_parameter_error", message=message)
    )


def groq(respond, limit):
    """Plays Groq, which counts a prompt and its whole budget against a plan's tokens a minute."""

    def reply(request):
        tokens = len(request.prompt) // 4 + request.body["max_tokens"]
        message = f"Limit {limit}, Requested {tokens}. See the billing page."
        over = error(413, type="tokens", code="rate_limit_exceeded", message=message)
        return over if tokens > limit else respond(request)

    return reply


def gemini(respond, forbidden):
    """Plays Gemini, whose reply to a prompt with the forbidden word has no message at all."""
    choice = {"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}
    return lambda request: (
        Response({"choices": [choice]}) if forbidden in request.prompt else respond(request)
    )


def refusing(*options, status=400, **fields):
    """Plays a server that replies with this error to any request that has one of the options."""
    return lambda request: (
        error(status, **fields) if {*options} & {*request.body} else judge(request)
    )
