from greeter import Greeting, GreetingSpec, greeter

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.testing import Cluster


async def test_an_owned_object_comes_back_and_goes_with_its_owner(cluster: Cluster) -> None:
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
