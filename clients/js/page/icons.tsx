const PATHS = {
  plus: "M12 5v14M5 12h14",
  menu: "M4 7h16M4 12h16M4 17h16",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  down: "M12 5v14M6 13l6 6 6-6",
  stop: "M8 8h8v8H8z",
  check: "M5 13l4.5 4.5L19 7",
  chevron: "M10 7l5 5-5 5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  edit: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  retry: "M19.5 13a7.5 7.5 0 1 1-2-6.2L20 9M20 4v5h-5",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  attach: "M16 7v9a4 4 0 0 1-8 0V6a2.7 2.7 0 0 1 5.4 0v9.5a1.4 1.4 0 0 1-2.8 0V8",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  link: "M10 5H5v14h14v-5M14 4h6v6M20 4l-9 9",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  shield: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6z",
  data: "M9 4H8a2 2 0 0 0-2 2v4l-2 2 2 2v4a2 2 0 0 0 2 2h1M15 4h1a2 2 0 0 1 2 2v4l2 2-2 2v4a2 2 0 0 1-2 2h-1",
  back: "M14 7l-5 5 5 5",
  clock: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16zM12 8v4l3 2",
  exit: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  question: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM9.5 9.5a2.5 2.5 0 1 1 2.5 2.5v1.5M12 17v.1",
  good: "M8 11l4-7c2 0 2.5 1.5 2 3l-.7 3H20l-2 10H8zM8 11H4v9h4",
  bad: "M8 13l4 7c2 0 2.5-1.5 2-3l-.7-3H20L18 4H8zM8 13H4V4h4",
  spinner: "M12 4a8 8 0 1 1-8 8",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg className={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden>
      <path d={PATHS[name]} />
    </svg>
  );
}
