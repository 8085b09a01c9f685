import { useLayoutEffect, useRef, useState } from "react";

let temml: Pick<typeof import("temml"), "render"> | undefined;

/** Shows the TeX itself until the typesetter has loaded, and wherever that cannot read it. */
export function Maths({ tex, isBlock }: { tex: string; isBlock: boolean }) {
  const box = useRef<HTMLSpanElement>(null);
  const [isLoaded, setLoaded] = useState(temml !== undefined);
  useLayoutEffect(() => {
    box.current!.textContent = tex;
    if (!temml) {
      // The next formula tries again if the server cannot be reached now.
      import("temml").then((module) => setLoaded(!!(temml = module.default)), console.warn);
      return;
    }
    try {
      temml.render(tex, box.current!, { displayMode: isBlock, throwOnError: true, annotate: true });
    } catch {
      box.current!.textContent = tex;
    }
  }, [tex, isBlock, isLoaded]);
  return <span ref={box} className={isBlock ? "maths block" : "maths"} />;
}
