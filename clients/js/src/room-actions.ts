import type { AbstractChat, UIMessage } from "ai";
import type { Post, UploadOptions } from "./api.ts";
import { withDefaults, type Rating } from "./frames.ts";
import { repliesTo } from "./replies.ts";
import type { RoomOptions } from "./room-types.ts";

export type RoomActions<Message extends UIMessage> = ReturnType<typeof roomActions<Message>>;

/** The requests for one chat. A change reaches the room as it does everyone else. */
export function roomActions<Message extends UIMessage>(room: {
  options: RoomOptions<Message>;
  chat: AbstractChat<Message>;
}) {
  const { transport, id } = room.options;
  return {
    ...repliesTo(room.chat),
    /** Adds a user's message that starts and stops no run. */
    async post(post: Post<Message>, options: { body?: object } = {}) {
      const body = await withDefaults(options.body, { body: room.options.body });
      return transport.post(id, post, { body });
    },
    /** Every version of the message at this place, oldest first. */
    versions: (messageId: string) => transport.versions(id, messageId),
    /** Shows another version of a message, counted from 0, and what followed it. */
    select: (messageId: string, version: number) => transport.select(id, messageId, version),
    /** Sets this user's feedback on a message. `null` takes it back. */
    rate: (messageId: string, rating: Rating | null, comment?: string) =>
      transport.rate(id, messageId, rating, comment),
    /** This user's own feedback in the chat. */
    feedback: () => transport.feedback(id),
    /** Stores a file, and returns the part to put in a message's `files`. */
    upload: (file: Blob, options?: UploadOptions) => transport.upload(id, file, options),
    /** Cancels a message that is waiting or has failed, and returns it. */
    takeBack: (messageId: string) => transport.takeBack(messageId),
    /** Fetches a stored file, where its link cannot be loaded over HTTP. */
    download: (part: { url: string }, signal?: AbortSignal) => transport.download(part, signal),
    /** The chat's title, agent, times and metadata. */
    describe: () => transport.describe(id),
    rename: (title: string) => transport.rename(id, title),
  };
}
