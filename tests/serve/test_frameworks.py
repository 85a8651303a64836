"""Agent frameworks go through a tool loop as their own docs set them up. The parrot's "[call]" asks for the weather,
and the tool's "[hello]" makes it answer."""

import asyncio
from typing import Literal

import agents
import anthropic
import langchain.agents
import langchain_openai
import langsmith
import openai
import pydantic
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from serve_tools import steering

both_ways = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No traces, and no proxy. pydantic-ai sends none unless it is told to."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])
    with langsmith.tracing_context(enabled=False):
        yield


@pytest.fixture
def weather():
    def weather(city: str) -> str:
        """Looks up the weather."""
        cities.append(city)
        return "[hello]"

    cities = weather.cities = []
    return weather


class Verdict(pydantic.BaseModel):
    sky: Literal["clear"]


def openai_client(server):
    return openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_langchain(parrot_server, weather, api, streams):
    model = langchain_openai.ChatOpenAI(
        model=parrot_server.name,
        base_url=f"{parrot_server.url}/v1",
        api_key="none",
        use_responses_api=api == "responses",
        streaming=streams,
        max_tokens=99,
        extra_body=steering(parrot_server),
    )
    state = langchain.agents.create_agent(model, [weather]).invoke({"messages": [("user", "[call]")]})
    assert (weather.cities, state["messages"][-1].text) == (["Zürich"], "Hello, world!")
    verdict = model.with_structured_output(Verdict, method="function_calling").invoke("[hello]")
    assert verdict == model.with_structured_output(Verdict).invoke("[hello]") == Verdict(sky="clear")


@both_ways
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_pydantic_ai(parrot_server, weather, api, streams):
    async def answer(agent, prompt):
        if not streams:
            return (await agent.run(prompt)).output
        async with agent.run_stream_events(prompt) as events:
            return [event async for event in events][-1].result.output

    async def answers():
        direct = anthropic.AsyncAnthropic(base_url=parrot_server.url, api_key="none", max_retries=0)
        async with direct, openai_client(parrot_server) as client:
            if api == "messages":
                model = AnthropicModel(parrot_server.name, provider=AnthropicProvider(anthropic_client=direct))
            else:
                kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
                model = kind(parrot_server.name, provider=OpenAIProvider(openai_client=client))
            settings = {"max_tokens": 99, "extra_body": steering(parrot_server)}
            talker = pydantic_ai.Agent(model, tools=[weather], model_settings=settings)
            judge = pydantic_ai.Agent(model, output_type=Verdict, model_settings=settings)
            return await answer(talker, "[call]"), await answer(judge, "[hello]")

    assert asyncio.run(answers()) == ("Hello, world!", Verdict(sky="clear")) and weather.cities == ["Zürich"]


@both_ways
@pytest.mark.parametrize("kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_openai_agents(parrot_server, weather, kind, streams):
    settings = agents.ModelSettings(max_tokens=99, extra_body=steering(parrot_server))
    config = agents.RunConfig(tracing_disabled=True, model_settings=settings)

    async def answer(agent, prompt):
        if not streams:
            return (await agents.Runner.run(agent, prompt, run_config=config)).final_output
        result = agents.Runner.run_streamed(agent, prompt, run_config=config)
        assert [event async for event in result.stream_events()]
        return result.final_output

    async def answers():
        async with openai_client(parrot_server) as client:
            agent = agents.Agent(
                "helper", model=kind(parrot_server.name, client), tools=[agents.function_tool(weather)]
            )
            return await answer(agent, "[call]"), await answer(agent.clone(output_type=Verdict), "I ask.")

    assert asyncio.run(answers()) == ("Hello, world!", Verdict(sky="clear")) and weather.cities == ["Zürich"] * 2
