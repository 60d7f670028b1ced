// Helpers for resource lists, which map resource names to amounts. The API omits empty lists, so
// any list may be undefined. A name that contains "@" is the part of a resource in one node pool.

import { formatQuantity, formatResourceName } from "./format.js";

const BASE_RESOURCES = ["vcore", "memory"];

/** Returns cpu and memory, then the sorted names of the other resources with a positive amount in any list. */
export function listResourceNames(...lists) {
  const others = lists.flatMap((list) => Object.keys(list ?? {}).filter((name) => list[name] > 0));
  return [...new Set([...BASE_RESOURCES, ...others.sort()])];
}

const ACCELERATOR_PATTERN = /gpu|tpu|npu|neuron|gaudi|fpga|accel|\/mig-/i;

/** Returns the extended resources in `lists`: accelerators first, otherwise in the order of the lists. */
export function listExtendedResources(...lists) {
  const names = [...new Set(lists.flatMap((list) => listResourceNames(list)))].filter(
    (name) => name.includes("/") && !name.includes("@"),
  );
  return names.sort((a, b) => ACCELERATOR_PATTERN.test(b) - ACCELERATOR_PATTERN.test(a));
}

/** Returns the resources that get a table column: cpu, memory and up to two extended resources. */
export function selectColumnResources(...lists) {
  return [
    ...BASE_RESOURCES,
    ...listExtendedResources(...lists)
      .filter((name) => !name.includes("@"))
      .slice(0, 2),
  ];
}

/** Formats `list` without the pod count and the per-pool amounts: "cpu 2, memory 4Gi". */
export function formatResourceList(list = {}) {
  return listResourceNames(list)
    .filter((name) => name !== "pods" && !name.includes("@") && list[name] > 0)
    .map((name) => `${formatResourceName(name)} ${formatQuantity(name, list[name])}`)
    .join(", ");
}
