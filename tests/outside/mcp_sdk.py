"""Lists and calls every tool of `tianwen mcp` with the official SDK, in the project of tests/harness/desk.rs."""

import asyncio
import os
import sys
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]
from mcp import Client, MCPError, StdioServerParameters


async def main(tianwen: str) -> None:
    async with Client(StdioServerParameters(command=tianwen, args=["mcp"], env=dict(os.environ))) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        called = set()

        async def call(tool: str, /, **arguments: object) -> Any:
            assert tools[tool].description
            Draft202012Validator(tools[tool].input_schema).validate(arguments)
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            called.add(tool)
            return result.structured_content

        assert (await call("list_skills"))["skills"][0]["name"] == "desk"
        assert "hello: greeting" in (await call("get_skill", name="desk"))["text"]
        assert (await call("list_lessons", name="desk"))["lessons"] == []
        assert (await call("report_outcome", outcome="not-met", problem="no rule"))["decision"] == "signal"
        assert (await call("give_feedback", good=False, note="Refunds go to billing"))["decision"] == "ticket"
        assert "--candidate" in (await call("propose_candidate", name="desk", instructions="refund: billing\n"))["next"]

        goal = (await call("start_goal", objective="Write the file", checks=["test -f done"], runtime="crew"))[
            "goal_id"
        ]
        while (await call("get_goal", goal=goal, wait_seconds=50))["status"] == "running":
            pass
        assert (await call("list_goals"))["goals"][0]["status"] == "completed"
        goal = (await call("start_goal", objective="Never end", checks=["false"], runtime="crew"))["goal_id"]
        assert (await call("steer_goal", goal=goal, action="cancel"))["status"] == "cancelled"
        assert called == tools.keys()

        assert (await client.call_tool("get_skill", {"name": "nobody"})).is_error
        try:
            await client.call_tool("promote", {"name": "desk"})
        except MCPError as refusal:
            assert "no tool `promote`" in str(refusal)
        else:
            raise AssertionError("there is a tool that promotes")


asyncio.run(main(sys.argv[1]))
