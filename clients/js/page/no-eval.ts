// Zod probes for `eval` as it loads, which the page's content security policy reports as a breach.
Object.assign(globalThis, { __zod_globalConfig: { jitless: true } });
