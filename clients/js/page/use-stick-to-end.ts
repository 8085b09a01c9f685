import { useEffect, useRef, useState } from "react";

const NEAR = 32;

/** Keeps `scroller` at the end of its growing `content`, unless the reader has scrolled up. */
export function useStickToEnd() {
  const scroller = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  const [isAway, setAway] = useState(false);

  useEffect(() => {
    const box = scroller.current!;
    let away = false;
    let top = box.scrollTop;
    const onScroll = () => {
      const isNear = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR;
      // Growth also leaves a gap below, so only a move upwards counts as leaving.
      away = !isNear && (away || box.scrollTop < top);
      top = box.scrollTop;
      setAway(away);
    };
    const observer = new ResizeObserver(() => {
      if (away) return;
      box.scrollTop = box.scrollHeight;
      top = box.scrollTop;
    });
    observer.observe(content.current!);
    observer.observe(box);
    box.addEventListener("scroll", onScroll);
    return () => {
      observer.disconnect();
      box.removeEventListener("scroll", onScroll);
    };
  }, []);

  const toEnd = () => scroller.current?.scrollTo({ top: scroller.current.scrollHeight });
  return { scroller, content, isAway, toEnd };
}
