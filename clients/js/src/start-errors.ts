import { accessSync, constants, existsSync, statSync } from "node:fs";
import { basename, delimiter, resolve } from "node:path";

/** Node blames the program with `ENOENT` or `EACCES` also when its folder or interpreter is at fault. */
export function whyNotStarted(
  error: NodeJS.ErrnoException,
  command: string,
  cwd = ".",
  { PATH = "" }: NodeJS.ProcessEnv,
): string {
  try {
    if (!statSync(cwd).isDirectory()) return `its cwd, ${cwd}, is not a folder`;
    accessSync(cwd, constants.X_OK);
  } catch (fault) {
    const isDenied = (fault as NodeJS.ErrnoException).code === "EACCES";
    return `its cwd, ${cwd}, ${isDenied ? "may not be entered" : "does not exist"}`;
  }
  if (error.code === "EACCES") return `there is no permission to run ${command} (EACCES)`;
  if (error.code !== "ENOENT") return error.message;
  const isOnPath = basename(command) === command;
  const places = (isOnPath ? PATH.split(delimiter) : [""]).map((one) => resolve(cwd, one, command));
  const found = places.find(existsSync);
  if (found)
    return `${found} needs an interpreter that is missing, as in a moved virtual environment`;
  return `there is no program ${isOnPath ? `${command} on the PATH ${PATH}` : places[0]} (ENOENT)`;
}
