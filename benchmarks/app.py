"""The agent that `manywire serve` runs in the benchmarks."""

from benchmarks.tools import INSTRUCTIONS, TOOLS
from manywire.composition import load_model
from manywire.core import Agent

handler = Agent(load_model("openai:mock"), instructions=INSTRUCTIONS, tools=TOOLS)
