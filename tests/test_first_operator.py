"""The smallest operator there is, as a user would write and test it."""

from attrs import frozen

from rbln_operator import Controller, Key, Resource, TerminalError
from rbln_operator.kinds import ConfigMap


@frozen
class GreetingSpec:
    text: str


class Greeting(Resource, api_version="demo.example/v1"):
    """Text to publish in a ConfigMap of the same name."""

    spec: GreetingSpec


async def publish(greeting, ctx):
    if not greeting.spec.text.strip():
        raise TerminalError("spec.text is blank; set it to the text to publish")
    await ctx.apply(ConfigMap(greeting.key, data={"text": greeting.spec.text}), owner=greeting)


greeter = Controller(Greeting, publish, owns=[ConfigMap])


async def test_an_owned_object_comes_back_and_goes_with_its_owner(cluster):
    key = Key("default", "hello")
    await cluster.install(Greeting)
    async with cluster.running(greeter, lease="greeter"):
        greeting = await cluster.create(Greeting(key, spec=GreetingSpec("hi")))
        first = await cluster.wait_for(ConfigMap, key)

        await cluster.delete(first)
        second = await cluster.wait_for(ConfigMap, key, lambda c: c.uid != first.uid)
        assert second.data == {"text": "hi"}

        await cluster.delete(greeting)
        await cluster.wait_until_gone(second)
