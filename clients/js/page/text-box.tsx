import { useLayoutEffect, useRef, type ComponentProps, type KeyboardEvent } from "react";
import { isTouchScreen } from "./keys.ts";

/**
 * Grows with its text. Enter submits, except with Shift, in an input method, or on a touch screen.
 * Ctrl+Enter always does.
 */
export function TextBox({ onEnter, ...rest }: ComponentProps<"textarea"> & { onEnter(): void }) {
  const box = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => {
    const { style } = box.current!;
    style.height = "auto";
    style.height = `${box.current!.scrollHeight}px`;
  }, [rest.value]);
  function onKeyDown(event: KeyboardEvent) {
    // Safari reports the Enter that ends a composition only by this key code.
    const isComposing = event.nativeEvent.isComposing || event.keyCode === 229;
    const isLineBreak = !(event.ctrlKey || event.metaKey) && (event.shiftKey || isTouchScreen());
    if (event.key !== "Enter" || isLineBreak || isComposing) return;
    event.preventDefault();
    onEnter();
  }
  return <textarea ref={box} rows={1} dir="auto" onKeyDown={onKeyDown} {...rest} />;
}
