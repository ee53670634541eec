import { Component, type ReactNode } from 'react';
import { Empty } from '../ui/states.tsx';

/** Keeps a page that fails to draw from taking the navigation with it. */
export class Boundary extends Component<{ children: ReactNode }, { hasFailed: boolean }> {
  override state = { hasFailed: false };

  static getDerivedStateFromError(): { hasFailed: boolean } {
    return { hasFailed: true };
  }

  override render(): ReactNode {
    if (!this.state.hasFailed) return this.props.children;
    return <Empty title="This page could not be shown">Reload it. The browser's own console has the cause.</Empty>;
  }
}
