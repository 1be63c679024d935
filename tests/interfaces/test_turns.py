"""The models' thread, which the page and an assistant share between briefs and other questions."""

import asyncio
import threading

import pytest

from swm_jax import SocialWorldModel
from swm_jax.analyst.brief.morning import Morning
from swm_jax.corpus.lookup import open_markets
from swm_jax.interfaces import bodies
from swm_jax.interfaces.answers import Answers
from tests.corpora import Fan, eventful_town

WHAT_IF = bodies.SimulateBody(question="Will Ada win?", prices=[0.4], news=["Ada leads"])


class Held(Fan):
    """Waits in its first call, and notes whose weights it is asked for."""

    def __init__(self):
        super().__init__()
        self.started, self.resume, self.asked = threading.Event(), threading.Event(), []

    def weights(self, queries):
        self.started.set()
        assert self.resume.wait(60)
        self.asked.append({query.state.question for query in queries})
        return super().weights(queries)


@pytest.mark.parametrize("is_abandoned", [False, True])
def test_a_what_if_goes_between_a_briefs_markets(corpus, is_abandoned):
    model = Held()

    async def ask(answers):
        brief = asyncio.create_task(answers.in_turn(answers.brief, bodies.BriefBody()))
        assert await asyncio.to_thread(model.started.wait, 60)
        what_if = asyncio.create_task(answers.in_turn(answers.simulate, WHAT_IF))
        await asyncio.sleep(0)
        if is_abandoned:
            brief.cancel()
            await asyncio.wait([brief])
        model.resume.set()
        await what_if
        return await (answers.in_turn(answers.brief, bodies.BriefBody()) if is_abandoned else brief)

    with open_markets((), eventful_town(corpus)) as markets:
        reply = asyncio.run(ask(Answers(SocialWorldModel.load(model), markets)))
        alone = Morning(markets.corpus, None, None, 12).brief(SocialWorldModel.load(Fan()))
    assert (len(model.asked[0]), model.asked[1]) == (1, {"Will Ada win?"})
    # A brief weighs the news of two moves, and of three markets for a day and for a week.
    assert len(model.asked) == 2 + 2 * 3 + 1 + is_abandoned
    assert reply.brief.markets == alone.markets


def test_scoring_a_ledger_holds_up_no_what_if(corpus, tmp_path, monkeypatch):
    scoring, resume, record = threading.Event(), threading.Event(), Morning.record

    def slowly(*args):
        scoring.set()
        assert resume.wait(60)
        return record(*args)

    async def ask(answers):
        brief = asyncio.create_task(answers.in_turn(answers.brief, bodies.BriefBody()))
        assert await asyncio.to_thread(scoring.wait, 60)
        await answers.in_turn(answers.simulate, WHAT_IF)
        resume.set()
        return await brief

    monkeypatch.setattr(Morning, "record", slowly)
    (ledger := tmp_path / "ledger.jsonl").touch()
    with open_markets((), eventful_town(corpus)) as markets:
        reply = asyncio.run(ask(Answers(SocialWorldModel.load(Fan()), markets, ledger=ledger)))
    assert reply.brief.record is not None
