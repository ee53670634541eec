import { type ReactNode, useId, useState } from 'react';

interface NameFilterProps {
  label: string;
  value: string | undefined;
  /** These are offered as the person types. */
  known?: readonly { name: string }[] | undefined;
  apply(value: string): void;
}

/** A text filter that applies on Enter, or when it loses focus. */
export function NameFilter({ label, value = '', known, apply }: NameFilterProps): ReactNode {
  const list = useId();
  const [draft, setDraft] = useState<string>();
  const commit = (): void => {
    if (draft !== undefined && draft.trim() !== value) apply(draft.trim());
    setDraft(undefined);
  };
  return (
    <>
      <input
        aria-label={label}
        placeholder={label}
        list={list}
        spellCheck={false}
        value={draft ?? value}
        onChange={({ target }) => setDraft(target.value)}
        onKeyDown={({ key }) => key === 'Enter' && commit()}
        onBlur={commit}
      />
      <datalist id={list}>
        {known?.map(({ name }) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </>
  );
}
