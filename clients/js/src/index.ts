export { messagePort, webSocket, type Channel, type Link, type Port } from "./channels.ts";
export type { ConnectionOptions } from "./connection.ts";
export { ManywireError } from "./errors.ts";
export type { AnswerMetadata, ChatPage, ChatSummary, Member, SendDefaults } from "./frames.ts";
export { isReadyToContinue } from "./pauses.ts";
export { Room, type RoomOptions, type RoomState } from "./room.ts";
export { ManywireTransport, newMessages } from "./transport.ts";
