"""The smallest operator there is: it keeps a ConfigMap for each Greeting."""

from attrs import frozen

from rbln_operator import Context, Controller, Operator, Resource, run
from rbln_operator.kinds import ConfigMap


@frozen
class GreetingSpec:
    text: str


class Greeting(Resource, api_version="demo.example/v1"):
    spec: GreetingSpec


async def publish(greeting: Greeting, ctx: Context) -> None:
    await ctx.apply(ConfigMap(greeting.key, data={"text": greeting.spec.text}), owner=greeting)


greeter = Controller(Greeting, publish, owns=[ConfigMap])

if __name__ == "__main__":
    run(Operator("greeter", greeter, crds=[Greeting]))
