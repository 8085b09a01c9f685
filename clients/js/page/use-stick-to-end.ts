import { useEffect, useRef, useState } from "react";

const NEAR = 32;

/** Keeps `scroller` at the end of its growing `content`, unless the reader has scrolled up. */
export function useStickToEnd() {
  const scroller = useRef<HTMLDivElement>(null);
  const content = useRef<HTMLDivElement>(null);
  /** What the reader is looking at while earlier content is added, and where it stands. */
  const anchor = useRef<{ element: HTMLElement; offset: number }>(undefined);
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
      if (anchor.current) {
        const { element, offset } = anchor.current;
        const moved = element.offsetTop - offset;
        box.scrollTop += moved;
        if (moved !== 0) anchor.current = undefined;
      }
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
  /** Call it before content is added above the first article, which then stays where it is. */
  function keepPlace() {
    const element = content.current!.querySelector("article");
    anchor.current = element ? { element, offset: element.offsetTop } : undefined;
  }
  return { scroller, content, isAway, toEnd, keepPlace };
}
