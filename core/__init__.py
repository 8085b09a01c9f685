"""Chunks, streams, agents, the orchestrator and its ports. No sockets and no SQL."""

from .agents.agent import Agent
from .agents.functions import client_tool, tool
from .agents.model import Model, ModelOutput, ModelRequest, ModelResponse, ModelSettings
from .agents.prompting.rejections import PromptTooLong
from .agents.prompting.summaries import Summarize
from .agents.stage import AgentResult, Stage
from .agents.stage_context import StageContext
from .agents.steps import StepPlan, has_tool_call
from .agents.tools import Tool, Toolset
from .chats.access import ChatInfo, Credentials
from .chats.bus import Bus
from .chats.commands import SendRequest
from .chats.send_hooks import SendInfo
from .chats.store import Store
from .delivery.drive import run_handler, stream
from .delivery.encoder import Encoder
from .delivery.outbox import open_outbox
from .delivery.viewer import Viewer
from .engine.context import Context, Handler
from .engine.front_end import FrontEnd, FrontEndTool
from .engine.hooks import RunResult
from .engine.limits import Limits
from .engine.recording import RecordingWriter
from .engine.recovery import durable
from .engine.turn import User
from .engine.writer import StreamWriter
from .protocol.chunks import (
    Abort,
    Chunk,
    Ending,
    Error,
    Finish,
    FinishStep,
    MessageMetadata,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    ResetStep,
    Start,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
)
from .protocol.content import (
    Custom,
    Data,
    File,
    ReasoningFile,
    SourceDocument,
    SourceUrl,
    SteeringMessage,
)
from .protocol.errors import (
    BadRequest,
    ChunkError,
    Conflict,
    Deleted,
    Forbidden,
    Interrupted,
    ManywireError,
    ModelError,
    NotFound,
    PublicError,
    Refusal,
    Restarted,
    TooLarge,
    ToolError,
    TooMany,
    TooSlow,
    Unauthenticated,
    Unavailable,
    UnreadableFile,
    UsageError,
)
from .protocol.messages import Message, ReasoningPart, StepStartPart, TextPart, ToolPart
from .protocol.raw import parse_chunk
from .protocol.reducer import Reducer
from .protocol.tool_chunks import (
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInputAvailable,
    ToolInputDelta,
    ToolInputError,
    ToolInputStart,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)
from .protocol.usage import ModelCall, Usage

__all__ = [
    "Abort",
    "Agent",
    "AgentResult",
    "BadRequest",
    "Bus",
    "ChatInfo",
    "Chunk",
    "ChunkError",
    "Conflict",
    "Context",
    "Credentials",
    "Custom",
    "Data",
    "Deleted",
    "Encoder",
    "Ending",
    "Error",
    "File",
    "Finish",
    "FinishStep",
    "Forbidden",
    "FrontEnd",
    "FrontEndTool",
    "Handler",
    "Interrupted",
    "Limits",
    "ManywireError",
    "Message",
    "MessageMetadata",
    "Model",
    "ModelCall",
    "ModelError",
    "ModelOutput",
    "ModelRequest",
    "ModelResponse",
    "ModelSettings",
    "NotFound",
    "PromptTooLong",
    "PublicError",
    "ReasoningDelta",
    "ReasoningEnd",
    "ReasoningFile",
    "ReasoningPart",
    "ReasoningStart",
    "RecordingWriter",
    "Reducer",
    "Refusal",
    "ResetStep",
    "Restarted",
    "RunResult",
    "SendInfo",
    "SendRequest",
    "SourceDocument",
    "SourceUrl",
    "Stage",
    "StageContext",
    "Start",
    "StartStep",
    "SteeringMessage",
    "StepPlan",
    "StepStartPart",
    "Store",
    "StreamWriter",
    "Summarize",
    "TextDelta",
    "TextEnd",
    "TextPart",
    "TextStart",
    "TooLarge",
    "TooMany",
    "TooSlow",
    "Tool",
    "ToolApprovalRequest",
    "ToolApprovalResponse",
    "ToolError",
    "ToolInputAvailable",
    "ToolInputDelta",
    "ToolInputError",
    "ToolInputStart",
    "ToolOutputAvailable",
    "ToolOutputDenied",
    "ToolOutputError",
    "ToolPart",
    "Toolset",
    "Unauthenticated",
    "Unavailable",
    "UnreadableFile",
    "Usage",
    "UsageError",
    "User",
    "Viewer",
    "client_tool",
    "durable",
    "has_tool_call",
    "open_outbox",
    "parse_chunk",
    "run_handler",
    "stream",
    "tool",
]
